// The daemon, for the command alone: a program that wants the same uses `Peer`.

import { MusterError } from '../base/errors.ts';
import type { DaemonOptions } from '../join/daemon.ts';
import { duration } from '../plan/fields.ts';

export type { DaemonOptions };

function millisecondsOf(flag: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  const { data, error } = duration.safeParse(text);
  if (error) throw new MusterError('invalid', `${flag} ${error.issues[0]?.message}`);
  return data;
}

export async function runDaemon(options: DaemonOptions, { batch, timeout }: { batch?: string; timeout?: string }) {
  const batchMs = /^0+(ms|s)?$/.test(batch ?? '') ? 0 : millisecondsOf('--batch', batch);
  const timeoutMs = millisecondsOf('--timeout', timeout);
  await (await import('../join/daemon.ts')).runDaemon({ ...options, batchMs, timeoutMs });
}
