import { existsSync } from 'node:fs';
import { Unreachable } from '../base/errors.ts';
import type { Store } from './interface.ts';

/** Opens a cluster store. Unless it is to be made, one that is not there is unreachable, and never read as empty. */
export async function connectStore(address: string, isMade = false): Promise<Store> {
  const unreachable = (why: string) => new Unreachable('permanent', `the cluster store is unreachable: ${why}`);
  if (address.includes('://')) throw unreachable('it must be the path of a SQLite file, not a URL');
  if (!isMade && !existsSync(address)) throw unreachable(`${address} does not exist`);
  // An agent with no peer group never loads the addon, and on a remote host it has none.
  const { SqliteStore } = await import('./sqlite.ts');
  return SqliteStore.open(address).catch((error) => {
    throw unreachable(error.message);
  });
}
