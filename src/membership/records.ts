// What the cluster store holds about a group. These shapes are a stored format: see GROUP_FORMAT.

import * as z from 'zod/mini';
import { MusterError } from '../base/errors.ts';
import type { Entry } from '../store/interface.ts';
import { MEMBER_STATES } from './table.ts';

const GROUP_FORMAT = 1;

/** A change's history record, which lists them all, has to fit in one etcd request. */
export const MOST_PEERS = 2000;

/** The keys below a group's prefix. Members watch `live/`, which does not grow with time. */
export const keys = {
  live: 'live/',
  change: 'live/change',
  member: (id: string) => `live/members/${id}`,
  beat: (id: string) => `live/beats/${id}`,
  departure: (id: string) => `departed/${id}`,
  histories: 'history/',
  history: (change: number) => `history/${change}`,
};

const memberSchema = z.object({
  id: z.string(),
  node: z.string(),
  address: z.string(),
  site: z.optional(z.string()),
  /** How far it has come in the change numbered `change`. In a later one, it has yet to start. */
  state: z.enum(MEMBER_STATES),
  change: z.int(),
  /** The last change after which its `stable` hook succeeded. */
  settled: z.int(),
  leave: z.optional(z.enum(['asked', 'even if last'])),
  /** When it asked to join or leave, or was marked failed. */
  sinceMs: z.number(),
  facts: z.optional(z.record(z.string(), z.string())),
});

const changeSchema = z.object({
  number: z.int(),
  id: z.string(),
  previousId: z.nullable(z.string()),
  kind: z.enum(['join', 'leave']),
  /**
   * `ordinary` follows a settled layout. `reversal` takes over from a change in which data has moved.
   * `instant` has no barriers: it undoes a change in which none has, or ends an adoption. `adopting`
   * holds the group still while the records of an adoption are written.
   */
  mode: z.enum(['ordinary', 'reversal', 'instant', 'adopting']),
  /** Who joins or leaves. Naming them here moves any number of members in one write. */
  batch: z.array(z.string()),
  /** In a join that is undone, those that had only begun `joining` run `leaving` too. */
  isGentle: z.optional(z.boolean()),
  beganMs: z.number(),
});

const reportSchema = z.object({
  hook: z.string(),
  sinceMs: z.number(),
  failures: z.int(),
  error: z.nullable(z.string()),
  output: z.array(z.string()),
});

const schemas = {
  member: memberSchema,
  change: changeSchema,
  /** It is leased, so it goes when its member falls silent. `holder` names the process that keeps it. */
  beat: z.object({ holder: z.optional(z.string()), report: z.optional(reportSchema) }),
  /** It is kept for good, and bars the id. */
  departure: z.object({ how: z.enum(['left', 'failed']) }),
  /** A group as a change began, for watchers that were too slow to see that. */
  history: z.object({ change: changeSchema, members: z.array(memberSchema) }),
};

export type Stored = { [Kind in keyof typeof schemas]: z.output<(typeof schemas)[Kind]> };
export type MemberRecord = Stored['member'];
export type Change = Stored['change'];
export type Departure = Stored['departure']['how'];
/** A hook that is slow, or has failed. */
export type Report = z.output<typeof reportSchema>;
export type Identity = Pick<MemberRecord, 'id' | 'node' | 'address' | 'site'>;

export interface Versioned<T> {
  value: T;
  revision: number;
}

/** A group's live keys, as of one revision. */
export interface Snapshot {
  prefix: string;
  change?: Versioned<Change>;
  /** Both by member id. */
  members: ReadonlyMap<string, Versioned<MemberRecord>>;
  beats: ReadonlyMap<string, Stored['beat']>;
}

/** Trying again will not help, and nothing may be written on the strength of it. */
export class UnreadableGroup extends MusterError {}

export const encode = (record: Stored[keyof Stored]): string => JSON.stringify({ format: GROUP_FORMAT, ...record });

export function decode<Kind extends keyof Stored>(kind: Kind, { key, value }: Omit<Entry, 'revision'>): Stored[Kind] {
  let json: { format?: unknown } | null;
  try {
    json = JSON.parse(value);
  } catch {
    throw unreadable(key, 'it is not JSON');
  }
  if (typeof json?.format === 'number' && json.format > GROUP_FORMAT) {
    const message = `${key} has group format ${json.format}, and this Muster reads up to ${GROUP_FORMAT}`;
    throw new UnreadableGroup('failed', message, 'It was written by a newer Muster. Upgrade this one.');
  }
  const { data, error } = schemas[kind].safeParse(json);
  if (data && json?.format === GROUP_FORMAT) return data as Stored[Kind];
  const field = error ? error.issues[0]?.path.join('.') : 'format';
  throw unreadable(key, field ? `its "${field}" is missing or wrong` : 'it is not an object');
}

const unreadable = (key: string, why: string) =>
  new UnreadableGroup(
    'failed',
    `the stored view cannot be parsed at ${key}: ${why}`,
    'It has been left as it is. Mend that key, or restore the cluster store from a copy.',
  );
