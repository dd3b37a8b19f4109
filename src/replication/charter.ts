// What the cluster store holds about a replica set. These shapes are a stored format: see SET_FORMAT.

import { MusterError } from '../base/errors.ts';
import type { Entry } from '../store/interface.ts';
import type { Replica } from './primitives.ts';

const SET_FORMAT = 1;

/** The keys below a set's prefix. Members watch `set/`, which does not grow with time. */
export const setKeys = {
  live: 'set/',
  charter: 'set/charter',
  reports: 'set/reports/',
  successions: 'successions/',
  succession: (epoch: number) => `successions/${String(epoch).padStart(9, '0')}`,
};

/** A stretch of the set's history: what the leader of this epoch wrote, from this position on. */
export interface Era {
  epoch: number;
  from: number;
}

/** A write counts once `needed` of the voters have it, besides the leader, who is a voter too. */
export interface Quorum {
  voters: string[];
  needed: number;
  /** The server holds commits back for that. */
  isEnforced: boolean;
}

/** Why a leader says that it cannot go on. */
export type Trouble = 'died' | 'stalled' | 'isolated';

export type Cause = Trouble | 'silent' | 'switchover' | 'forced';

/** What the plan and the driver say about failing over. */
export interface Policy {
  timeoutMs: number;
  /** Nodes. */
  priority: string[];
  acknowledgement: 'enforced' | 'observed' | 'none';
  isForgetful: boolean;
  isEveryoneWritable: boolean;
}

/** The set's one record. Every write of it is conditional, and every member keeps the latest that it has seen. */
export interface Charter {
  epoch: number;
  /** Grows with each change. */
  serial: number;
  dataId: string;
  members: (Replica & { isLeaving?: boolean })[];
  /** The last to be elected. During an election it no longer leads. */
  leader: string;
  election?: { cause: Cause; preferred?: string; openedMs: number };
  /** The leader's history, as far back as it is kept. */
  lineage: Era[];
  /** The last is the one to go by. The others stay until all that they acknowledged is on a quorum of that one. */
  quorums: Quorum[];
  policy: Policy;
  isPaused: boolean;
  /** The member to whom the leader is asked to hand over. */
  handover?: string;
  /** It was put back from a member's copy, and these others have yet to say that they have no later one. */
  unconfirmed?: string[];
}

/** A member's word that it takes nothing more from any leader before this epoch. */
export interface Report {
  epoch: number;
  /** Null if it has no data that can be used. */
  lineage: Era[] | null;
  /** Null if it may lack writes that it once had. */
  position: number | null;
  hasRestarted: boolean;
}

/** An election that ended. */
export interface Succession {
  epoch: number;
  cause: Cause;
  /** Nodes. */
  from: string;
  to: string;
  openedMs: number;
  endedMs: number;
}

export const encodeRecord = (record: Charter | Report | Succession): string =>
  JSON.stringify({ format: SET_FORMAT, ...record });

export function decodeRecord<T extends Charter | Report | Succession>({ key, value }: Pick<Entry, 'key' | 'value'>): T {
  let parsed: T & { format?: number };
  try {
    parsed = JSON.parse(value);
  } catch {
    throw new MusterError('failed', `the record at ${key} cannot be parsed: it is not JSON`);
  }
  const { format, ...record } = parsed ?? {};
  if (format === SET_FORMAT) return record as unknown as T;
  const message = `the record at ${key} has format ${format}, and this Muster reads up to ${SET_FORMAT}`;
  throw new MusterError('failed', message, 'Use a newer Muster.');
}

export const isNewer = (one: Charter, other: Charter | undefined): boolean =>
  !other || one.epoch > other.epoch || (one.epoch === other.epoch && one.serial > other.serial);

export const revised = (charter: Charter, changes: Partial<Charter>): Charter => ({
  ...charter,
  ...changes,
  serial: charter.serial + 1,
  unconfirmed: undefined,
});

export const memberIn = ({ members }: Charter, id: string | undefined) => members.find((each) => each.id === id);

export const targetOf = ({ quorums }: Charter): Quorum => quorums.at(-1) as Quorum;

export const isVoter = ({ quorums }: Charter, id: string): boolean => quorums.some(({ voters }) => voters.includes(id));
