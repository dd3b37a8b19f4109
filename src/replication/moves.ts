// What one member does next. It is pure: time, and what others say, come in as senses that may all be wrong.

import {
  type Cause,
  type Charter,
  type Era,
  isNewer,
  memberIn,
  type Report,
  revised,
  type Trouble,
  targetOf,
} from './charter.ts';
import {
  elected,
  failsOver,
  isTrusted,
  isVouchedFor,
  isWorthWaiting,
  opened,
  overlaps,
  type Reports,
  realignmentOf,
  reportsFor,
  winnerOf,
} from './election.ts';
import type { Realignment, Replica, Term } from './primitives.ts';
import { hasTakenOver, nextTarget, termOf, withTarget } from './quorums.ts';

/** What a member keeps on its disk. It is part of the agent's stored state. A run is one process of the server. */
export interface Memory {
  /** The latest that it has seen. It is here before anything is done about it. */
  charter?: Charter;
  /** Its data is a part of this history. Null if it has none, or is being replaced. */
  lineage: Era[] | null;
  /** The run in which it last led or followed. */
  run?: string;
  led?: { epoch: number; run: string; yielded?: Cause };
}

/** What this run of the server was last seen to do as it was told. An agent that starts knows of none. */
export type Posture =
  | { kind: 'detached'; position: number | null }
  | { kind: 'following'; key: string }
  | { kind: 'leading'; key: string; mark: number }
  | { kind: 'drained'; isLevel: boolean };

/** No promise rests on these, but for `followers`, which the server gives. */
export interface Senses {
  /** The other members whose agents answer. */
  heard: ReadonlySet<string>;
  /** Those, this one too, who have missed the leader for the whole timeout, and could report. */
  doubters: ReadonlySet<string>;
  leadersTrouble?: Trouble;
  hearsLeader: boolean;
  /** It told the last leader that it would not report for a time, and that has yet to pass. */
  isPromised: boolean;
  electionMs: number;
  isStalled: boolean;
  isIsolated: boolean;
  isStranded: boolean;
  keepingUp: ReadonlySet<string>;
  followers: Record<string, number>;
}

export interface Mind {
  self: string;
  memory: Memory;
  /** Null if the store has none, and undefined if it cannot be read. */
  stored: Charter | null | undefined;
  reports: Reports;
  /** Undefined if there is no process. */
  run: string | undefined;
  isAnswering: boolean;
  posture: Posture | undefined;
  senses: Senses;
  nowMs: number;
}

export type Move =
  | { kind: 'wait' }
  | { kind: 'remember'; memory: Memory }
  /** On condition that the store still has what the mind had. */
  | { kind: 'write'; charter: Charter }
  | { kind: 'report'; report: Report }
  /** `kill` leaves it to be started again only if it has data. */
  | { kind: 'detach' | 'kill' }
  | { kind: 'drain'; heir: Replica }
  | { kind: 'lead' | 'follow'; term: Term; key: string }
  /** `before` is remembered first. After it, the data is of `lineage`. */
  | { kind: 'realign'; term: Term; key: string; how: Realignment; before: Memory; lineage: Era[] };

const WAIT: Move = { kind: 'wait' };

const remember = ({ memory }: Mind, changes: Partial<Memory>): Move => ({
  kind: 'remember',
  memory: { ...memory, ...changes },
});

/** It has all that it ever acknowledged. */
export const isWhole = ({ memory: { charter, lineage, run: last }, run }: Pick<Mind, 'memory' | 'run'>): boolean =>
  lineage !== null && (!charter?.policy.isForgetful || (run !== undefined && last === run));

/** The record to build on, if the store has the one that this member knows. */
const currentOf = ({ memory: { charter }, stored }: Mind): Charter | undefined =>
  stored && charter && !isNewer(charter, stored) && isTrusted(stored) ? stored : undefined;

export function troubleOf(mind: Omit<Mind, 'stored' | 'reports'>): Trouble | undefined {
  const { self, memory, run, senses } = mind;
  const { charter, led, lineage } = memory;
  if (charter?.leader !== self || charter.election || charter.handover) return undefined;
  if (lineage === null) return 'died';
  if (led?.epoch !== charter.epoch) return undefined;
  if (led.yielded === 'isolated') return led.yielded;
  if (led.run !== run || led.yielded) return 'died';
  // A slow leader is better than none.
  return senses.isStalled && failsOver(charter) && overlaps(charter, senses.heard) ? 'stalled' : undefined;
}

export function nextMove(mind: Mind): Move {
  const { self, memory, stored, run } = mind;
  const { charter } = memory;
  if (stored && isNewer(stored, charter) && (charter || memberIn(stored, self)))
    return remember(mind, { charter: stored });
  if (!charter) return WAIT;
  // The others may have put back a record from before it joined, and built on that without its word. Its own copy
  // would undo what they did. It has never followed, so nothing rests on that copy.
  if (stored && isNewer(charter, stored) && memory.lineage === null && memory.run === undefined)
    return remember(mind, { charter: stored });
  if (!memberIn(charter, self)) {
    // A record from before its removal has been put back, and waits for its word.
    const word = stored?.unconfirmed?.includes(self) ? restoration(mind) : undefined;
    return run ? { kind: 'kill' } : (word ?? WAIT);
  }
  let move: Move;
  if (charter.election) move = electorsMove(mind, charter);
  else move = charter.leader === self ? leadersMove(mind, charter) : followersMove(mind, charter);
  // A copy waits for the leader, which may itself be waiting for this member to put the record back.
  return move === WAIT || move.kind === 'realign' ? (restoration(mind) ?? move) : move;
}

/** A store that has been recovered has an older record, or none. The members then put the latest back. */
export function restoration({ self, stored, senses, nowMs, memory: { charter } }: Mind): Move | undefined {
  if (stored === undefined || !charter) return undefined;
  const isLost = stored === null || isNewer(charter, stored);
  const awaited = isLost ? charter.members.map(({ id }) => id) : (stored.unconfirmed ?? []);
  const record = isLost ? charter : stored;
  if (isLost || awaited.includes(self))
    return { kind: 'write', charter: { ...record, unconfirmed: awaited.filter((id) => id !== self) } };
  // To go on without a member takes a new epoch, or it could return with a later copy and undo all that came since.
  const areAway = awaited.length > 0 && !awaited.some((id) => senses.heard.has(id));
  if (!areAway || !isVouchedFor(record)) return undefined;
  return { kind: 'write', charter: opened(record, 'switchover', nowMs, record.leader) };
}

function open(mind: Mind, cause: Cause, preferred?: string): Move {
  const current = currentOf(mind);
  return current ? { kind: 'write', charter: opened(current, cause, mind.nowMs, preferred) } : WAIT;
}

/** Undefined once the server is seen to be closed. */
function fence(mind: Mind): Move | undefined {
  const { memory, run, isAnswering, posture, senses } = mind;
  if (memory.lineage === null) return run ? { kind: 'kill' } : undefined;
  if (posture?.kind === 'detached') return undefined;
  if (senses.isStalled && run && memory.led?.run === run) return { kind: 'kill' };
  return isAnswering ? { kind: 'detach' } : WAIT;
}

const positionOf = (mind: Mind): number | null =>
  mind.posture?.kind === 'detached' && isWhole(mind) ? mind.posture.position : null;

function electorsMove(mind: Mind, charter: Charter): Move {
  const { self, memory, senses, run } = mind;
  if (senses.isPromised && charter.election?.cause === 'silent' && charter.leader !== self) return WAIT;
  const [fencing, current] = [fence(mind), currentOf(mind)];
  if (fencing || !current) return fencing ?? WAIT;
  // A leader that reaches the store but not its followers would win each election, and be missed again.
  const unheard = new Set(current.members.flatMap(({ id }) => (id === self || senses.heard.has(id) ? [] : id)));
  const isMissed = current.leader === self && current.election?.cause === 'silent' && overlaps(current, unheard);
  if (isMissed && senses.electionMs < current.policy.timeoutMs) return WAIT;
  const reports = reportsFor(current, mind.reports);
  const { epoch } = current;
  const report = { epoch, lineage: memory.lineage, position: positionOf(mind), hasRestarted: memory.run !== run };
  if (JSON.stringify(reports.get(self)) !== JSON.stringify(report)) return { kind: 'report', report };
  const winner = winnerOf(current, reports);
  if (winner === undefined) return WAIT;
  const isSettled =
    winner === current.election?.preferred || !isWorthWaiting(current, reports, senses.heard, senses.electionMs);
  return isSettled ? { kind: 'write', charter: elected(current, winner, reports.get(winner) as Report) } : WAIT;
}

function followersMove(mind: Mind, charter: Charter): Move {
  const { memory, senses, posture, isAnswering, run } = mind;
  const { lineage } = memory;
  // An election that too few could finish would only take the leader away.
  const cause = senses.leadersTrouble ?? (overlaps(charter, senses.doubters) ? 'silent' : undefined);
  if (cause && failsOver(charter) && currentOf(mind)) return open(mind, cause);
  const term = termOf(charter);
  const key = JSON.stringify(term);
  let how: Realignment | undefined = 'reseed';
  if (lineage?.at(-1)?.epoch === charter.epoch && isWhole(mind)) {
    // Not sooner, or it would not report that it has restarted, and nobody would wait for the leader to do so too.
    if (isAnswering && senses.hearsLeader && memory.run !== run) return remember(mind, { run });
    if (posture?.kind !== 'following' || posture.key !== key) return isAnswering ? { kind: 'follow', term, key } : WAIT;
    if (!senses.isStranded) return WAIT;
  } else {
    const fencing = fence(mind);
    if (fencing) return fencing;
    if (lineage) how = realignmentOf(lineage, positionOf(mind), charter.lineage);
    if (!how || (lineage && charter.policy.isEveryoneWritable))
      return remember(mind, { lineage: charter.lineage, led: undefined });
  }
  // What it has may be all that is left, so it is given up only for a leader that is there.
  if (!senses.hearsLeader) return WAIT;
  const before = { ...memory, lineage: how === 'refill' ? lineage : null, led: undefined };
  return { kind: 'realign', term, key, how, before, lineage: charter.lineage };
}

function leadersMove(mind: Mind, charter: Charter): Move {
  const { memory, senses, posture, isAnswering } = mind;
  const { led } = memory;
  const trouble = troubleOf(mind);
  if (trouble) {
    const fencing = trouble === 'isolated' ? fence(mind) : undefined;
    // With failover off, the others go on as they are until this one can lead again.
    return fencing ?? (failsOver(charter) || isAnswering ? open(mind, trouble) : WAIT);
  }
  if (led?.epoch !== charter.epoch) return takeOffice(mind, charter);
  if (charter.handover) return handOver(mind, charter, led);
  if (senses.isIsolated && failsOver(charter)) return remember(mind, { led: { ...led, yielded: 'isolated' } });
  const term = termOf(charter);
  const key = JSON.stringify([term, targetOf(charter)]);
  if (posture?.kind !== 'leading' || posture.key !== key) return isAnswering ? { kind: 'lead', term, key } : WAIT;
  const current = currentOf(mind);
  if (!current) return WAIT;
  const target = nextTarget(current, senses.keepingUp);
  if (target) return { kind: 'write', charter: revised(current, { quorums: withTarget(current, target) }) };
  const isDue = current.quorums.length > 1 && hasTakenOver(current, senses.followers, posture.mark);
  return isDue ? { kind: 'write', charter: revised(current, { quorums: [targetOf(current)] }) } : WAIT;
}

/** It was elected for what it reported, and may have lost that since. */
function takeOffice(mind: Mind, charter: Charter): Move {
  const { epoch, lineage } = charter;
  const { run } = mind;
  if (mind.memory.lineage === null) return open(mind, 'died');
  const fencing = fence(mind);
  if (fencing || !run || !currentOf(mind)) return fencing ?? WAIT;
  if (lineage.length > 1 && lineage.at(-1)?.from !== positionOf(mind)) return open(mind, 'died');
  return remember(mind, { lineage, run, led: { epoch, run } });
}

/** If the heir is not seen to have everything, the election waits for this member, so that nothing is lost. */
function handOver(mind: Mind, charter: Charter, led: NonNullable<Memory['led']>): Move {
  const { self, posture, run } = mind;
  const heir = memberIn(charter, charter.handover);
  if (!led.yielded) return remember(mind, { led: { ...led, yielded: 'switchover' } });
  if (heir && posture?.kind === 'leading' && led.run === run) return { kind: 'drain', heir };
  return open(mind, 'switchover', posture?.kind === 'drained' && posture.isLevel ? heir?.id : self);
}
