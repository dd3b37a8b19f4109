// The daemon, for the command alone: a program that wants the same uses `Peer`.

import type { DaemonOptions } from '../join/daemon.ts';
import { millisecondsOf } from './durations.ts';

export type { DaemonOptions };

export async function runDaemon(options: DaemonOptions, { batch, timeout }: { batch?: string; timeout?: string }) {
  const batchMs = batch === undefined ? batch : /^0+(ms|s)?$/.test(batch) ? 0 : millisecondsOf('--batch', batch);
  const timeoutMs = timeout === undefined ? timeout : millisecondsOf('--timeout', timeout);
  await (await import('../join/daemon.ts')).runDaemon({ ...options, batchMs, timeoutMs });
}
