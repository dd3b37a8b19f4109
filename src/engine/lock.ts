import { timestamp } from '../base/clock.ts';
import { MusterError } from '../base/errors.ts';
import type { Lease, Write } from '../store/interface.ts';
import { LEDGER_FORMAT, LEDGER_INDEX, type Ledger } from './ledger.ts';
import type { Actor, World } from './world.ts';

export const LOCK_LEASE_MS = 30_000;
const RENEWAL_MS = 5000;

interface Holder extends Actor {
  verb: string;
  since: string;
  /** The revision that names its steps. It has none until it has written something. */
  first?: number;
}

/**
 * The right to change a deployment. Every write is conditional on it, so a run that was paused until
 * its lock lapsed cannot record another intent, and therefore starts nothing more.
 */
export class Lock {
  /** Grows from one holder to the next. */
  readonly revision: number;
  private readonly ledger: Ledger;
  private readonly lease: Lease;
  private readonly holder: Holder;
  private readonly ended = new AbortController();
  private latestRevision: number;

  private constructor(ledger: Ledger, lease: Lease, holder: Holder, revision: number) {
    this.ledger = ledger;
    this.lease = lease;
    this.holder = holder;
    this.revision = revision;
    this.latestRevision = revision;
  }

  /** The run that has it, unless that is known to have died. */
  static async holderOf({ store, prefix }: Ledger, world: World): Promise<Holder | undefined> {
    const held = await store.get(`${prefix}lock`);
    const holder: Holder | undefined = held && JSON.parse(held.value);
    return holder && !world.hasDied(holder) ? holder : undefined;
  }

  static async take(ledger: Ledger, world: World, verb: string): Promise<Lock> {
    const { store, prefix } = ledger;
    const key = `${prefix}lock`;
    for (;;) {
      const held = await store.get(key);
      const holder: Holder | undefined = held && JSON.parse(held.value);
      if (holder && !world.hasDied(holder)) {
        const who = `${holder.user}@${holder.host}, process ${holder.pid}`;
        const message = `"${ledger.name}" is locked by ${who}, which has run ${holder.verb} since ${holder.since}`;
        throw new MusterError('locked', message, 'Wait for it. A lock lapses by itself once its holder has gone.');
      }
      const lease = await store.lease(LOCK_LEASE_MS);
      const self: Holder = { ...world.actor, verb, since: timestamp(world.clock) };
      const revision = await store.transact({
        conditions: [{ key, revision: held?.revision ?? 0 }],
        writes: [{ put: key, value: JSON.stringify(self), lease: lease.id }],
      });
      if (revision === undefined) {
        await lease.revoke();
        continue;
      }
      const lock = new Lock(ledger, lease, self, revision);
      void lock.keep(world);
      return lock;
    }
  }

  /** Aborts when the lock is lost. */
  get signal(): AbortSignal {
    return this.ended.signal;
  }

  /**
   * One call at a time. Each writes the lock anew, so a copy of it that was held up on its way to the
   * store is rejected, and cannot undo a later one.
   */
  async write(writes: Write[]): Promise<void> {
    const { store, prefix, name, record } = this.ledger;
    const key = `${prefix}lock`;
    const lock = {
      put: key,
      value: JSON.stringify({ ...this.holder, first: this.revision, after: this.latestRevision }),
      lease: this.lease.id,
    };
    const first = [
      { put: `${prefix}format`, value: String(LEDGER_FORMAT) },
      { put: LEDGER_INDEX + name, value: '' },
    ];
    const conditions = [{ key, revision: this.latestRevision }];
    const revision = await store.transact({ conditions, writes: [...writes, lock, ...(record ? [] : first)] });
    if (revision) this.latestRevision = revision;
    else this.lose();
    if (!revision) this.signal.throwIfAborted();
  }

  async release(): Promise<void> {
    this.ended.abort();
    // If the store cannot be written, the lease runs out instead.
    await this.lease.revoke().catch(() => {});
  }

  private async keep({ clock }: World): Promise<void> {
    while (!this.signal.aborted) {
      const renew = () => this.lease.renew();
      const isHeld = await clock
        .sleep(RENEWAL_MS, this.signal)
        .then(renew)
        .catch(() => true);
      if (!isHeld) this.lose();
    }
  }

  private lose(): void {
    const message = `this run has lost its lock on "${this.ledger.name}", and stops`;
    this.ended.abort(new MusterError('locked', message, 'It was paused or cut off for too long. Run it again.'));
  }
}
