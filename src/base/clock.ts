import { setImmediate, setTimeout } from 'node:timers/promises';

export interface Clock {
  now(): number;
  /** Zero yields to whatever else is ready to run. Rejects when the signal aborts. */
  sleep(durationMs: number, signal?: AbortSignal): Promise<void>;
}

export const systemClock: Clock = {
  now: () => Date.now(),
  sleep: (durationMs, signal) =>
    durationMs > 0 ? setTimeout(durationMs, undefined, { signal }) : setImmediate(undefined, { signal }),
};

export const timestamp = (clock: Clock): string => new Date(clock.now()).toISOString();

export function formatDuration(durationMs: number): string {
  if (durationMs < 1000) return `${Math.round(durationMs)}ms`;
  if (durationMs < 120_000) return `${Number((durationMs / 1000).toFixed(1))}s`;
  return `${Number((durationMs / 60_000).toFixed(1))}m`;
}
