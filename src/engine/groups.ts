// Finding a deployment's peer groups in the cluster store, and looking at them.

import { MusterError } from '../base/errors.ts';
import { readDeparture, readRoster } from '../membership/feed.ts';
import type { Departure, Identity } from '../membership/records.ts';
import type { GroupObservation } from '../planner/observed.ts';
import type { MemberRecord, Records } from '../planner/records.ts';
import type { Ledger } from './ledger.ts';
import type { Stores } from './stores.ts';

/** By the deployment's id, so that a name which is applied afresh inherits nothing. */
export const prefixOf = (ledger: Ledger, service: string): string => `muster/${ledger.live?.id}/groups/${service}/`;

export const identityOf = (ledger: Ledger, { id, node }: MemberRecord): Identity => ({
  id,
  node,
  address: ledger.nodes.get(node)?.address ?? '',
});

export const membersOf = (records: Records, service: string): MemberRecord[] =>
  [...records.members.values()].filter((member) => member.service === service);

export async function observeGroup(ledger: Ledger, stores: Stores, service: string): Promise<GroupObservation> {
  const departed = new Map<string, Departure>();
  if (!stores.hasClusterStore) return { departed };
  try {
    const [store, prefix] = [await stores.clusterStore(), prefixOf(ledger, service)];
    const roster = await readRoster(store, prefix);
    for (const { id } of membersOf(ledger, service)) {
      const how = roster.snapshot.members.has(id) ? undefined : await readDeparture(store, prefix, id);
      if (how) departed.set(id, how);
    }
    return { roster, departed };
  } catch (error) {
    if (!(error instanceof MusterError)) throw error;
    return { departed, error };
  }
}
