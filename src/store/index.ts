import { existsSync } from 'node:fs';
import { Unreachable } from '../base/errors.ts';
import { accessOf, isUrl } from '../etcd/access.ts';
import type { ClientOptions } from '../etcd/client.ts';
import type { EtcdStore } from './etcd/store.ts';
import { CLUSTER_STORE, type Store } from './interface.ts';
import { SharedStores } from './shared.ts';

/** The members in one process have one connection to an etcd, and so one stream of each group's changes. */
const etcds = new SharedStores();

/** It is loaded only by those who use it. Nothing is dialled until it is first asked something. */
export async function openEtcd(options: ClientOptions): Promise<EtcdStore> {
  return new (await import('./etcd/store.ts')).EtcdStore(options);
}

/**
 * Opens a cluster store, by its path or its URL. Unless it is to be made, a file that is not there is
 * unreachable, and never read as empty.
 */
export async function connectStore(address: string, isMade = false): Promise<Store> {
  if (isUrl(address)) {
    const { EtcdStore } = await import('./etcd/store.ts');
    return etcds.use(address, () => new EtcdStore({ title: CLUSTER_STORE, access: () => accessOf(address) }));
  }
  const unreachable = (why: string) => new Unreachable('permanent', `${CLUSTER_STORE} is unreachable: ${why}`);
  if (!isMade && !existsSync(address)) throw unreachable(`${address} does not exist`);
  // An agent with no peer group never loads the addon, and on a remote host it has none.
  const { SqliteStore } = await import('./sqlite.ts');
  return SqliteStore.open(address).catch((error) => {
    throw unreachable(error.message);
  });
}
