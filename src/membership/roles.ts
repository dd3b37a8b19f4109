// The two ways to take part in a group. Each gathers what the pure rules need, and keeps what they cannot.

import type { Clock } from '../base/clock.ts';
import { MusterError } from '../base/errors.ts';
import type { Store } from '../store/interface.ts';
import { readDeparture } from './feed.ts';
import type { HookRunner } from './hook-runner.ts';
import { type Call, type Mind, type Move, nextMove, startUp, WAIT } from './moves.ts';
import { noticeAt, placeOf } from './notices.ts';
import { type Identity, MOST_PEERS } from './records.ts';
import type { Roster } from './roster.ts';

export interface Role {
  /** It has keys in the store. */
  readonly isListed: boolean;
  next(store: Store, roster: Roster, hooks: HookRunner): Promise<Move>;
}

export class MemberRole implements Role {
  readonly isListed = true;
  leave: Mind['leave'];
  hasHadRecord = false;
  private readonly clock: Clock;
  private readonly manner: Pick<Mind, 'self' | 'isSelfJoining' | 'isOneAtATime'>;

  constructor(clock: Clock, manner: MemberRole['manner']) {
    this.clock = clock;
    this.manner = manner;
  }

  async next(store: Store, roster: Roster, { hasStartedUp, lastDone, lastFailed, facts }: HookRunner): Promise<Move> {
    const { self, isSelfJoining } = this.manner;
    const { prefix, members } = roster.snapshot;
    const record = members.get(self.id)?.value;
    const departure = record ? undefined : await readDeparture(store, prefix, self.id);
    if (record) checkIdentity(record, self);
    else if (!departure && isSelfJoining) this.checkNewcomer(members.size);
    this.hasHadRecord ||= record !== undefined;
    const memory = { hasStartedUp, lastDone, lastFailed, facts, departure, leave: this.leave };
    return nextMove(roster, { ...this.manner, ...memory, nowMs: this.clock.now() });
  }

  private checkNewcomer(size: number): void {
    if (size >= MOST_PEERS) throw new MusterError('refused', `the group is at the limit of ${MOST_PEERS} members`);
    if (!this.hasHadRecord) return;
    const message = `the store no longer knows ${this.manner.self.id}, which was a member`;
    throw new MusterError('refused', message, 'Restore the store, or list the members with "muster adopt".');
  }
}

function checkIdentity(record: Identity, self: Identity): void {
  if (record.address === self.address) return;
  const message = `the id ${self.id} belongs to the member at ${record.address}, and this one is at ${self.address}`;
  throw new MusterError('refused', message, 'Each member needs an id of its own, and keeps its address.');
}

/** It only reads. It starts at the present, and from there is told of everything, however slow it is. */
export class WatcherRole implements Role {
  readonly isListed = false;
  /** The last place of which it has been told: see `placeOf`. */
  place: number | undefined;
  private due: Call | undefined;

  async next(store: Store, roster: Roster, hooks: HookRunner): Promise<Move> {
    const present = placeOf(roster);
    // The present is behind it only in a store that was restored from a copy.
    if (this.place === undefined || this.place > present) [this.place, this.due] = [present - 1, undefined];
    if (!hooks.hasStartedUp) return startUp(roster);
    for (; this.place < present; this.place++, this.due = undefined) {
      this.due ??= await noticeAt(store, roster, this.place + 1);
      if (!this.due || hooks.lastDone === this.due.key) continue;
      // A layout that the hook cannot take must not keep the next one from it.
      if (this.place + 1 === present || hooks.lastFailed !== this.due.key) return { kind: 'run', call: this.due };
    }
    return WAIT;
  }
}
