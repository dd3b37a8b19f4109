import type { Clock } from '../base/clock.ts';
import { Wakeup } from '../base/wakeup.ts';
import type { Store } from '../store/interface.ts';
import { encode, type Stored } from './records.ts';

/** A member that has been silent for this long is unreachable. */
const SILENCE_MS = 6000;
const BEAT_MS = 2000;

/** Keeps a member's leased key in the store. The key also tells of a hook that is slow or failing. */
export class Heartbeat {
  private readonly clock: Clock;
  private readonly beat: () => Stored['beat'];
  private readonly wakeup: Wakeup;
  private written: string | undefined;

  constructor(clock: Clock, beat: () => Stored['beat']) {
    this.clock = clock;
    this.beat = beat;
    this.wakeup = new Wakeup(clock);
  }

  /** Has the report looked at now, and not at the next beat. */
  refresh(): void {
    this.wakeup.wake();
  }

  /** The key has gone while its lease lives: another copy of the member took it over, and then stopped. */
  restore(): void {
    this.written = undefined;
    this.refresh();
  }

  /** Ends only by rejecting. On abort, the key goes at once. */
  async keep(store: Store, key: string, signal: AbortSignal): Promise<never> {
    for (;;) {
      const lease = await store.lease(SILENCE_MS);
      try {
        this.written = undefined;
        let renewedMs = this.clock.now();
        for (let isHeld = true; isHeld; ) {
          const value = encode(this.beat());
          if (value !== this.written && !(await store.transact({ writes: [{ put: key, value, lease: lease.id }] })))
            break;
          this.written = value;
          await this.wakeup.wait(signal, BEAT_MS);
          if (Math.abs(this.clock.now() - renewedMs) < BEAT_MS / 2) continue;
          renewedMs = this.clock.now();
          isHeld = await lease.renew();
        }
      } finally {
        if (signal.aborted) await lease.revoke().catch(() => {});
      }
    }
  }
}
