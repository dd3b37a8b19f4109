import type { Clock } from '../base/clock.ts';
import { Wakeup } from '../base/wakeup.ts';
import type { Store } from '../store/interface.ts';
import { encode, type Report } from './records.ts';

/** A member that has been silent for this long is unreachable. */
export const SILENCE_MS = 6000;
const BEAT_MS = 2000;

/** Keeps a member's leased key in the store. The key also tells of a hook that is slow or failing. */
export class Heartbeat {
  private readonly clock: Clock;
  private readonly report: () => Report | undefined;
  private readonly wakeup: Wakeup;

  constructor(clock: Clock, report: () => Report | undefined) {
    this.clock = clock;
    this.report = report;
    this.wakeup = new Wakeup(clock);
  }

  /** Has the report looked at now, and not at the next beat. */
  refresh(): void {
    this.wakeup.wake();
  }

  /** Ends only by rejecting. On abort, the key goes at once. */
  async keep(store: Store, key: string, signal: AbortSignal): Promise<never> {
    for (;;) {
      const lease = await store.lease(SILENCE_MS);
      try {
        let written: string | undefined;
        let renewedMs = this.clock.now();
        for (let isHeld = true; isHeld; ) {
          const value = encode({ report: this.report() });
          if (value !== written && !(await store.transact({ writes: [{ put: key, value, lease: lease.id }] }))) break;
          written = value;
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
