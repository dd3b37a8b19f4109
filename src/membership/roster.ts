import type { GroupState, MemberState } from '../../lib/groups.js';
import type { Change, MemberRecord, Snapshot } from './records.ts';
import { E, F, J, JA, JC, L, N, PHASES, type Phase, WJ, WL } from './table.ts';

export interface Seat {
  id: string;
  state: MemberState;
  record: MemberRecord;
  revision: number;
  /** The latest change names it. */
  isInBatch: boolean;
  /** It has taken a step in that change, or has none to take. */
  hasStarted: boolean;
}

/** What a group's records mean. */
export interface Roster {
  snapshot: Snapshot;
  change?: Change;
  state: GroupState;
  /** A change has begun and not ended. */
  isChanging: boolean;
  phase?: Phase;
  seats: Seat[];
  /** Newcomers that the table does not count yet. */
  queued: Seat[];
}

export const isLive = ({ state }: Seat): boolean => state !== E && state !== WJ;

export const seatOf = ({ seats, queued }: Roster, id: string): Seat | undefined =>
  seats.find((seat) => seat.id === id) ?? queued.find((seat) => seat.id === id);

export const isSilent = ({ snapshot }: Roster, { id }: Seat): boolean => !snapshot.beats.has(id);

/** The one member that begins the removal of those that failed, and cleans up after them. */
export const survivorOf = ({ seats }: Roster): Seat | undefined => seats.find(({ state }) => state === N);

const compare = (a: string, b: string) => Number(a > b) - Number(a < b);

export function rosterOf(snapshot: Snapshot): Roster {
  const change = snapshot.change?.value;
  const batch = new Set(change?.batch);
  const all = [...snapshot.members.values()]
    .map(({ value: record, revision }): Seat => {
      const isInBatch = batch.has(record.id);
      const hasStarted = record.change === change?.number || change?.mode === 'instant';
      return { id: record.id, state: stateOf(record, change, isInBatch), record, revision, isInBatch, hasStarted };
    })
    .sort((a, b) => compare(a.record.node, b.record.node) || compare(a.id, b.id));
  const seats = all.filter(({ state }) => state !== WJ);
  const queued = all.filter(({ state }) => state === WJ);
  if (change && isUnfinished(change, seats)) {
    const phase = phaseOf(change, seats.filter(isLive));
    return { snapshot, change, state: phase?.state ?? 'invalid cluster state', isChanging: true, phase, seats, queued };
  }
  // What comes next: the failed are removed, then newcomers join, and only then may anyone leave.
  const resting = { snapshot, change, isChanging: false };
  if (seats.some(({ state }) => state === E)) return { ...resting, state: 'stable with errors', seats, queued };
  if (queued.length > 0) return { ...resting, state: 'join pending', seats: all, queued: [] };
  for (const seat of seats) if (seat.record.leave) seat.state = WL;
  const state = seats.some(({ state }) => state === WL) ? 'leave pending' : seats.length > 0 ? 'stable' : 'empty';
  return { ...resting, state, seats, queued };
}

function stateOf(record: MemberRecord, change: Change | undefined, isInBatch: boolean): MemberState {
  if (record.state === E || record.change === change?.number) return record.state;
  if (!change || change.mode === 'adopting') return WJ;
  if (!isInBatch) return record.state === WJ ? WJ : N;
  if (change.mode !== 'instant') return change.kind === 'join' ? J : L;
  if (change.kind === 'join') return N;
  // Its join was undone. If its `joining` hook never succeeded, its `leaving` hook cannot be counted on.
  return record.state === JC || (record.state === JA && change.isGentle) ? F : E;
}

/**
 * Once this is false it stays false, until the next change. That is what lets a member begin the
 * next one from a stale snapshot, on the sole condition that nobody else has.
 */
function isUnfinished(change: Change, seats: Seat[]): boolean {
  const live = seats.filter(isLive);
  if (live.some(({ state, hasStarted }) => state !== N || !hasStarted)) return true;
  return change.kind === 'leave' && live.length > 0 && seats.some(({ isInBatch }) => isInBatch);
}

function phaseOf({ kind }: Change, live: Seat[]): Phase | undefined {
  const states = [...new Set(live.map(({ state }) => state))];
  // `normal` is both the first state and the last, and only the change's number tells them apart.
  const unstarted = live.filter(({ hasStarted }) => !hasStarted);
  const phases = unstarted.length > 0 ? PHASES[kind].slice(0, 1) : PHASES[kind].slice(1);
  return phases.find(
    ({ required, allowed }) =>
      states.some((state) => required.includes(state)) &&
      states.every((state) => required.includes(state) || allowed.includes(state)),
  );
}
