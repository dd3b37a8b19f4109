// Marking a member failed, and adopting members: the same for a group with a plan and for one without.

import type { GroupView, MarkFailedOptions } from '../../lib/groups.js';
import { MusterError, notConfirmed } from '../base/errors.ts';
import { listSome, unknownName } from '../base/suggest.ts';
import { type Drive, drive } from './drive.ts';
import { readDeparture, readRoster } from './feed.ts';
import { type Identity, MOST_PEERS } from './records.ts';
import { isSilent, type Roster, type Seat } from './roster.ts';
import { adopt, expel, holdersOf } from './steering.ts';
import { E } from './table.ts';
import { viewOf } from './view.ts';

export type Place = Pick<Drive, 'clock' | 'store' | 'prefix' | 'timeoutMs'> & { name: string };

export interface Marking extends MarkFailedOptions {
  /** Called once the guards have passed. */
  onApproved?(member: Identity): Promise<void>;
}

/** An id names one member. A node or an address must, for a wiped host and its successor have the same. */
function findSeat({ seats, queued }: Roster, group: string, name: string): Seat {
  const all = [...seats, ...queued];
  const byId = all.find(({ id }) => id === name);
  const [seat, ...others] = byId ? [byId] : all.filter(({ record }) => record.node === name || record.address === name);
  const nodes = all.map(({ record }) => record.node);
  if (!seat) throw unknownName(`"${group}" has no member`, name, nodes, 'Members');
  if (others.length === 0) return seat;
  const ids = listSome([seat, ...others].map(({ id, state }) => `${id} (${state})`));
  throw new MusterError('invalid', `"${name}" names more than one member of "${group}"`, `Give an id: ${ids}`);
}

export async function markFailed(place: Place, name: string, options: Marking): Promise<GroupView> {
  const roster = await readRoster(place.store, place.prefix);
  const seat = findSeat(roster, place.name, name);
  const { id, node } = seat.record;
  const holders = holdersOf(roster);
  if (holders.length === 1 && holders[0] === seat && !options.acceptDataLoss?.includes(place.name)) {
    const message = `${node} is the last member of "${place.name}" that has its data, which would go with it`;
    throw new MusterError('refused', message, `If that is what you want, add --accept-data-loss=${place.name}`);
  }
  const isServing = seat.state !== E && !isSilent(roster, seat);
  if (isServing && options.confirm && !(await options.confirm({ id, node }))) {
    throw notConfirmed();
  }
  await options.onApproved?.(seat.record);
  const waysOut = () =>
    `${node} is marked failed, and is removed once the others can go on. Mend them, or mark them failed too.`;
  const driving = { ...options, ...place, timeoutMs: options.timeoutMs ?? place.timeoutMs, waysOut };
  return viewOf(await drive(driving, (latest) => expel(latest, id, place.clock.now())));
}

export async function adoptMembers(place: Place, members: Identity[], signal?: AbortSignal): Promise<GroupView> {
  if (members.length === 0 || members.length > MOST_PEERS) {
    throw new MusterError('invalid', `from 1 to ${MOST_PEERS} members can be adopted`);
  }
  const ids = new Set<string>();
  for (const { id } of members) {
    if (ids.has(id)) throw new MusterError('invalid', `the id ${id} is given twice`);
    ids.add(id);
    if (await readDeparture(place.store, place.prefix, id)) {
      throw new MusterError('refused', `${id} has departed from "${place.name}", and an id is not used twice`);
    }
  }
  const driving = { ...place, signal, waysOut: () => 'Run it again.' };
  return viewOf(await drive(driving, (roster) => adopt(roster, members, place.clock.now())));
}
