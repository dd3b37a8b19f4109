// What a member does next. This is all that the exhaustive search runs of a member.

import type { GroupMember, GroupView } from '../../lib/groups.js';
import type { Transaction } from '../store/interface.ts';
import type { Departure, Identity, MemberRecord } from './records.ts';
import { isLive, isSilent, type Roster, type Seat, seatOf, survivorOf } from './roster.ts';
import { E, type HookName, L, N, TAKEN_IN_TURN, type Transition, WJ, WL } from './table.ts';
import { describe, memberOf, settledView } from './view.ts';
import { begin, enrol, remove, sweep, update } from './writes.ts';

export interface Call {
  hook: HookName;
  change: string;
  /** The same for each try of one piece of work. */
  key: string;
  view(): GroupView;
  failed?: GroupMember;
}

export type Move =
  | { kind: 'wait' }
  | { kind: 'run'; call: Call }
  | { kind: 'write'; transaction: Transaction }
  /** Begins a change, once requests have stopped coming. */
  | { kind: 'batch'; transaction: () => Transaction; requests: Seat[] }
  /** Takes back the last member's request to leave. */
  | { kind: 'stay'; transaction: Transaction }
  | { kind: 'end'; how: Departure };

/** What a member knows besides the group. A crash loses it, which only repeats a hook. */
export interface Mind {
  self: Identity;
  nowMs: number;
  /** It asks to join by itself. Otherwise it waits to be enrolled. */
  isSelfJoining: boolean;
  isOneAtATime: boolean;
  leave?: MemberRecord['leave'];
  /** What the store says of its id, when it has no record. */
  departure?: Departure;
  hasStartedUp: boolean;
  /** The keys of the last call that succeeded and of one that has failed since, and what hooks have published. */
  lastDone?: string;
  lastFailed?: string;
  facts?: MemberRecord['facts'];
}

export const WAIT: Move = { kind: 'wait' };

const write = (transaction: Transaction): Move => ({ kind: 'write', transaction });

export function callOf(hook: HookName, change: string | null | undefined, view: Call['view'], failed?: GroupMember) {
  const call: Call = { hook, change: change ?? '0', key: `${hook} ${change} ${failed?.id}`, view, failed };
  return call;
}

export const startUp = (roster: Roster): Move => ({
  kind: 'run',
  call: callOf('startup', roster.change?.id, () => describe(roster)),
});

/** The call, unless it is the one that has just succeeded. */
const toRun = ({ lastDone }: Mind, call: Call): Move | undefined =>
  lastDone === call.key ? undefined : { kind: 'run', call };

export function nextMove(roster: Roster, mind: Mind): Move {
  const seat = seatOf(roster, mind.self.id);
  if (!seat) return outsiderMove(roster, mind);
  if (seat.state === E) return { kind: 'end', how: 'failed' };
  if (roster.change?.mode === 'adopting') return WAIT;
  if (seat.state === WJ && mind.leave) return write(remove(roster, seat, 'left'));
  // On record at once, whatever else is going on, so that a restart cannot forget it.
  if (mind.leave && mind.leave !== seat.record.leave) {
    return write(update(roster, seat, { leave: mind.leave, sinceMs: mind.nowMs }));
  }
  if (!mind.hasStartedUp) return startUp(roster);
  return settlingMove(roster, seat, mind) ?? (roster.isChanging ? changingMove : restingMove)(roster, seat, mind);
}

function outsiderMove(roster: Roster, mind: Mind): Move {
  if (mind.departure || mind.leave) return { kind: 'end', how: mind.departure ?? 'left' };
  if (!mind.isSelfJoining) return WAIT;
  return mind.hasStartedUp ? write(enrol(roster, [mind.self], mind.nowMs)) : startUp(roster);
}

/** A member misses no `stable`: it acknowledges a change only after that of the layout before. */
function settlingMove(roster: Roster, seat: Seat, mind: Mind): Move | undefined {
  const { change, isChanging } = roster;
  if (!change || seat.state === WJ) return undefined;
  const [settled, id] = isChanging ? [change.number - 1, change.previousId] : [change.number, change.id];
  const isRecorded = seat.record.settled === settled;
  if (isChanging && (isRecorded || seat.hasStarted || seat.record.state === WJ || change.mode !== 'ordinary')) {
    return undefined;
  }
  const call = callOf('stable', id, () => settledView(roster));
  // A layout that a leaver cannot take is one that it is about to give up, and must not keep its data captive.
  if ((seat.state === WL || seat.state === L) && mind.lastFailed === call.key) return undefined;
  return (
    toRun(mind, call) ?? (isRecorded ? undefined : write(update(roster, seat, { settled, ...factsOf(seat, mind) })))
  );
}

const factsOf = ({ record }: Seat, { facts }: Mind) => facts && { facts: { ...record.facts, ...facts } };

function changingMove(roster: Roster, seat: Seat, mind: Mind): Move {
  const stranded = strandedLeavers(roster);
  if (stranded.length > 0) {
    const reversal = { kind: 'join', mode: 'reversal', batch: stranded, nowMs: mind.nowMs } as const;
    return stranded[0] === seat ? write(begin(roster, reversal, [seat])) : WAIT;
  }
  const transition = roster.phase?.transitions[seat.state];
  if (transition) return transitionMove(roster, seat, mind, transition);
  const failed = roster.seats.find(({ state, isInBatch }) => isInBatch && state === E);
  if (!failed || roster.state !== 'finished leaving' || survivorOf(roster) !== seat) return WAIT;
  const call = callOf('cleanup', roster.change?.id, () => describe(roster), memberOf(roster, failed));
  return toRun(mind, call) ?? write(remove(roster, failed, 'failed'));
}

/** Leavers whose heirs have all failed. They have what is left of the data, so they stay after all. */
function strandedLeavers({ change, seats }: Roster): Seat[] {
  const live = seats.filter(isLive);
  const isWithoutHeir = change?.kind === 'leave' && change.mode !== 'instant' && live.every((seat) => seat.isInBatch);
  return isWithoutHeir && live.some(({ record }) => record.leave !== 'even if last') ? live : [];
}

function transitionMove(roster: Roster, seat: Seat, mind: Mind, { hook, next }: Transition): Move {
  const isInTurn = hook && mind.isOneAtATime && TAKEN_IN_TURN.includes(hook);
  if (isInTurn && roster.seats.find(({ state }) => state === seat.state) !== seat) return WAIT;
  const call = hook && callOf(hook, roster.change?.id, () => describe(roster));
  const step = { state: next, change: roster.change?.number, ...factsOf(seat, mind) };
  return (call && toRun(mind, call)) ?? write(next ? update(roster, seat, step) : remove(roster, seat, 'left'));
}

function restingMove(roster: Roster, seat: Seat, { nowMs }: Mind): Move {
  const inState = (wanted: Seat['state']) => roster.seats.filter(({ state }) => state === wanted);
  const beginning = (kind: 'join' | 'leave', batch: Seat[]) => () =>
    begin(roster, { kind, mode: 'ordinary', batch, nowMs }, [seat]);
  if (roster.state === 'stable with errors') {
    const transaction = survivorOf(roster) === seat ? beginning('leave', inState(E))() : sweep(roster, nowMs);
    return transaction ? write(transaction) : WAIT;
  }
  if (seat.state !== WJ && seat.state !== WL) return WAIT;
  const requests = inState(seat.state);
  const batch = seat.state === WJ ? requests : leaversOf(requests, inState(N).length > 0);
  if (batch.length === 0) return { kind: 'stay', transaction: update(roster, seat, { leave: undefined }) };
  if (hasSilentMember(roster)) return WAIT;
  return { kind: 'batch', transaction: beginning(seat.state === WJ ? 'join' : 'leave', batch), requests };
}

/** When all have asked to leave, one is kept to take the data. */
function leaversOf(requests: Seat[], isAnyStaying: boolean): Seat[] {
  const kept = isAnyStaying ? undefined : requests.find(({ record }) => record.leave !== 'even if last');
  return requests.filter((seat) => seat !== kept);
}

/** No change is begun that could not end. If that member is dead, it is then removed before its successor joins. */
export const hasSilentMember = (roster: Roster): boolean =>
  roster.seats.some((seat) => isLive(seat) && isSilent(roster, seat));
