// What is written from outside a group: by apply, mark-failed and adopt. These only ask. The members do the work.

import { MusterError } from '../base/errors.ts';
import type { Transaction } from '../store/interface.ts';
import { hasSilentMember } from './moves.ts';
import type { Identity } from './records.ts';
import { isLive, type Roster, type Seat, seatOf } from './roster.ts';
import { E, F, J, JA, N, WITHOUT_NEW_LAYOUT, WJ } from './table.ts';
import { holdupsOf } from './view.ts';
import { begin, enrol, fail, remove, sweep } from './writes.ts';

export type Steer = Transaction | 'wait' | 'done';

/** With backoff, a hook takes three seconds to fail so often. */
const STUCK_FAILURES = 6;

export interface Course {
  /** The ids of all members that exist. Any other in the group has failed. */
  known: ReadonlySet<string>;
  /** Those of them that are to stay, or to come. */
  wanted: ReadonlySet<string>;
  /** Who is to have joined, and to have left, before this is done. */
  joiners: Identity[];
  leavers: ReadonlySet<string>;
  /** Its `joining` hook may take data before it ends, and its `leaving` hook copes with one that did not end. */
  isGentle?: boolean;
}

/** The next write that brings a group to a course. It knows its whole batch, and so begins a change at once. */
export function steer(roster: Roster, course: Course, nowMs: number): Steer {
  const all = [...roster.seats, ...roster.queued];
  const stray = all.find(({ id, state }) => state !== E && !course.known.has(id));
  if (stray) return fail(roster, stray, nowMs);
  const unwanted = all.find(({ id, state }) => state === WJ && !course.wanted.has(id));
  if (unwanted) return remove(roster, unwanted, 'left');
  if (roster.isChanging) return turnBack(roster, course, nowMs) ?? 'wait';
  if (roster.state === 'stable with errors') return sweep(roster, nowMs) ?? 'wait';

  const newcomers = course.joiners.filter(({ id }) => !roster.snapshot.members.has(id));
  const waiting = all.filter(({ state }) => state === WJ);
  const leavers = all.filter(({ id }) => course.leavers.has(id));
  if (newcomers.length + waiting.length + leavers.length === 0)
    return isSettled(roster, course.wanted) ? 'done' : 'wait';
  if (hasSilentMember(roster)) return 'wait';
  if (newcomers.length > 0) return enrol(roster, newcomers, nowMs);
  if (waiting.length > 0) return begin(roster, { kind: 'join', mode: 'ordinary', batch: waiting, nowMs });
  // The guard before the run counted on members that may have failed since.
  if (leavers.length === all.length) {
    throw new MusterError('refused', 'no member would be left to take the data', 'Run "muster plan" to see why.');
  }
  return begin(roster, { kind: 'leave', mode: 'ordinary', batch: leavers, nowMs });
}

/** Nothing is under way or asked for, and the `stable` hook of all who stay has succeeded. */
export const isSettled = (roster: Roster, staying?: ReadonlySet<string>): boolean =>
  (roster.state === 'stable' || roster.state === 'empty') &&
  holdupsOf(roster).every(({ id }) => staying?.has(id) === false);

/** Whether the change under way is the opposite of what is wanted, and can still be turned back. */
export function isContrary(roster: Roster, wanted: ReadonlySet<string>): boolean {
  const { change, seats, snapshot } = roster;
  if (!roster.isChanging || !change || change.mode === 'instant') return false;
  const batch = seats.filter((seat) => seat.isInBatch && isLive(seat));
  if (batch.length === 0 || batch.some(({ id }) => wanted.has(id) === (change.kind === 'join'))) return false;
  if (change.kind === 'join') return seats.some((seat) => isLive(seat) && !seat.isInBatch);
  // A `leaving` hook may be past undoing, so one that is getting on with it is left to finish.
  return roster.state !== 'finished leaving' || batch.some(({ id }) => snapshot.beats.get(id)?.report?.failures);
}

function turnBack(roster: Roster, { wanted, isGentle }: Course, nowMs: number): Transaction | undefined {
  const { change, seats } = roster;
  const isOrdinary = change?.mode === 'ordinary';
  const batch = seats.filter((seat) => seat.isInBatch && isLive(seat));
  if (!isContrary(roster, wanted)) {
    // A newcomer has no data until it has the layout, so it can be dropped from a change that goes on.
    const unwanted = batch.find(({ id, state }) => (state === J || (state === JA && !isGentle)) && !wanted.has(id));
    return unwanted && isOrdinary ? fail(roster, unwanted, nowMs) : undefined;
  }
  const isJoin = change?.kind === 'join';
  // While this member is without the new layout no data has moved, and the write holds only if it still is.
  const witness = seats.find((seat) => isLive(seat) && (!seat.hasStarted || WITHOUT_NEW_LAYOUT.includes(seat.state)));
  if (witness && isOrdinary) {
    return begin(roster, { kind: 'leave', mode: 'instant', batch: isJoin ? batch : [], isGentle, nowMs }, [witness]);
  }
  return begin(roster, { kind: isJoin ? 'leave' : 'join', mode: 'reversal', batch, nowMs });
}

/** Marks a member failed. It is done once the others have removed it and settled, or plainly cannot. */
export function expel(roster: Roster, id: string, nowMs: number): Steer {
  const seat = seatOf(roster, id);
  if (seat && seat.state !== E) return fail(roster, seat, nowMs);
  const holdups = holdupsOf(roster);
  if (holdups.some(({ heartbeat, failures }) => heartbeat === 'unreachable' || failures >= STUCK_FAILURES))
    return 'done';
  if (seat) return sweep(roster, nowMs) ?? 'wait';
  return roster.isChanging || holdups.length === 0 ? 'done' : 'wait';
}

/** It is joining for the first time, so the group's data is not, or not all, with it. */
export const isNewcomer = ({ change, isChanging }: Roster, seat: Seat): boolean =>
  isChanging && seat.isInBatch && change?.kind === 'join' && change.mode === 'ordinary';

/** The members on which the group's data can be counted. */
export const holdersOf = (roster: Roster): Seat[] =>
  roster.seats.filter((seat) => isLive(seat) && seat.state !== F && !isNewcomer(roster, seat));

/** Makes members `normal` without a hook. However many they are, they appear all at once. */
export function adopt(roster: Roster, members: Identity[], nowMs: number): Steer {
  const { snapshot, change, seats } = roster;
  const ids = new Set(members.map(({ id }) => id));
  if (change?.mode !== 'adopting') {
    if (seats.every(({ state }) => state === WJ)) {
      return begin(roster, { kind: 'join', mode: 'adopting', batch: [], nowMs }, seats.slice(0, 1));
    }
    if (seats.length === ids.size && seats.every((seat) => isLive(seat) && ids.has(seat.id))) return 'done';
    throw new MusterError('refused', 'the group has other members already, so it cannot adopt these');
  }
  const leftOver = seats.find(({ id, record }) => record.state === N && !ids.has(id));
  if (leftOver) return remove(roster, leftOver, 'left');
  const missing = members.filter(({ id }) => snapshot.members.get(id)?.value.state !== N);
  if (missing.length > 0) return enrol(roster, missing, nowMs, N);
  return begin(roster, { kind: 'join', mode: 'instant', batch: members, nowMs });
}
