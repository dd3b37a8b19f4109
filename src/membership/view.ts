// A group as hooks and operators see it.

import type { GroupMember, GroupState, GroupView, Holdup, MemberState } from '../../lib/groups.js';
import type { Report } from './records.ts';
import { isLive, isSilent, type Roster, type Seat, survivorOf } from './roster.ts';
import { E, type HookName, N, PHASES, WJ } from './table.ts';

export function memberOf(roster: Roster, seat: Seat): GroupMember {
  const { id, node, address, site, facts } = seat.record;
  const heartbeat = isSilent(roster, seat) ? 'unreachable' : 'alive';
  return { id, node, address, ...(site && { site }), state: seat.state, heartbeat, ...(facts && { facts }) };
}

/** A hook is shown no holdups: it is one itself. */
export function describe(roster: Roster, holdups: Holdup[] = []): GroupView {
  const { state, change, isChanging, seats, queued } = roster;
  const without = (kind: 'join' | 'leave') =>
    seats.flatMap((seat) => (!isLive(seat) || (isChanging && seat.isInBatch && change?.kind === kind) ? [] : seat.id));
  return {
    state,
    change: change?.id ?? null,
    members: seats.map((seat) => memberOf(roster, seat)),
    layout: { before: without('join'), after: without('leave') },
    queued: queued.map((seat) => memberOf(roster, seat)),
    holdups,
  };
}

export const viewOf = (roster: Roster): GroupView => describe(roster, holdupsOf(roster));

/** The layout that settled last, whatever has been asked for or begun since. */
export function settledView(roster: Roster): GroupView {
  const { change, isChanging } = roster;
  const isNewcomer = (seat: Seat) => seat.state === WJ || (isChanging && seat.isInBatch && change?.kind === 'join');
  const seats = roster.seats.flatMap((seat): Seat[] =>
    isNewcomer(seat) ? [] : [{ ...seat, state: seat.state === E ? E : N }],
  );
  let state: GroupState = seats.length > 0 ? 'stable' : 'empty';
  if (!seats.every(isLive)) state = 'stable with errors';
  const view = describe({ ...roster, state, isChanging: false, seats, queued: [] });
  return isChanging ? { ...view, change: change?.previousId ?? null } : view;
}

/** From a group whose change has just begun: the group once all have acknowledged it. */
export function acknowledgedView(roster: Roster): GroupView {
  const [first, second] = PHASES[roster.change?.kind ?? 'join'];
  const acknowledged = (state: MemberState) => first?.transitions[state]?.next ?? state;
  const seats = roster.seats.map((seat) => ({ ...seat, state: acknowledged(seat.state) }));
  return describe({ ...roster, state: second?.state ?? roster.state, seats });
}

/** The hook of which the group expects an end: null for a step that has none, and undefined if it expects nothing. */
function awaitedOf(
  roster: Roster,
  seat: Seat,
  survivor: Seat | undefined,
  isAsked: boolean,
): HookName | null | undefined {
  const { state, phase, change, isChanging, seats } = roster;
  if (seat.state === E) return undefined;
  if (isChanging) {
    const transition = phase?.transitions[seat.state];
    if (transition) return transition.hook ?? null;
    const isCleaning = seat === survivor && state === 'finished leaving';
    return isCleaning && seats.some((each) => each.isInBatch && each.state === E) ? 'cleanup' : undefined;
  }
  if (seat.state !== WJ && seat.record.settled !== change?.number) return 'stable';
  return (isAsked || state !== 'stable') && isSilent(roster, seat) ? null : undefined;
}

export function reportedHoldup(
  { id, node }: Pick<Holdup, 'id' | 'node'>,
  { hook, sinceMs, failures, error, output }: Omit<Report, 'hook'> & Pick<Holdup, 'hook'>,
): Holdup {
  return {
    id,
    node,
    hook,
    reported: true,
    since: new Date(sinceMs).toISOString(),
    heartbeat: 'alive',
    failures,
    error,
    output,
  };
}

/** Those that say why come first. `askedMs` is when a change was wanted that the group cannot know of. */
export function holdupsOf(roster: Roster, askedMs?: number): Holdup[] {
  const survivor = survivorOf(roster);
  const holdups = roster.seats.flatMap((seat): Holdup[] => {
    const report = seat.state === E ? undefined : roster.snapshot.beats.get(seat.id)?.report;
    const hook = report?.hook ?? awaitedOf(roster, seat, survivor, askedMs !== undefined);
    if (hook === undefined) return [];
    const sinceMs = Math.max(
      roster.change?.beganMs ?? 0,
      seat.record.sinceMs,
      roster.state === 'stable' ? (askedMs ?? 0) : 0,
    );
    const holdup = reportedHoldup(seat.record, report ?? { hook, sinceMs, failures: 0, error: null, output: [] });
    return [{ ...holdup, reported: report !== undefined, heartbeat: memberOf(roster, seat).heartbeat }];
  });
  const weight = ({ heartbeat, failures, reported }: Holdup) =>
    (heartbeat === 'unreachable' ? 4 : 0) + (failures > 0 ? 2 : 0) + (reported ? 1 : 0);
  return holdups.sort((a, b) => weight(b) - weight(a));
}
