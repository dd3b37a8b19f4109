import { setImmediate } from 'node:timers/promises';

const LONGEST_RUN_MS = 3_600_000;

/** A generator of numbers from 0 up to 1, which the seed alone decides. */
export function seededRandom(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1) | 1;
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
}

/** Time that passes only when everything is waiting for it. */
export class SimulatedClock {
  timeMs = Date.UTC(2030, 0, 1);
  timers = [];

  now() {
    return this.timeMs;
  }

  sleep(durationMs, signal) {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const abort = () => reject(signal.reason);
      const fire = () => resolve(signal?.removeEventListener('abort', abort));
      const timer = { atMs: this.timeMs + durationMs, fire };
      this.timers.splice(this.timers.findLastIndex(({ atMs }) => atMs <= timer.atMs) + 1, 0, timer);
      signal?.addEventListener('abort', abort);
    });
  }

  /** Lets time pass until the promise settles. */
  async drive(promise) {
    let isSettled = false;
    const settle = () => {
      isSettled = true;
    };
    promise.then(settle, settle);
    const limitMs = this.timeMs + LONGEST_RUN_MS;
    for (await setImmediate(); !isSettled; await setImmediate()) {
      const timer = this.timers.shift();
      if (!timer || timer.atMs > limitMs) throw new Error('the run hangs');
      this.timeMs = timer.atMs;
      timer.fire();
    }
    return promise;
  }
}
