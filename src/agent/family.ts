// Starting and ending a process together with its descendants, in such a way that the next agent can too.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { systemClock } from '../base/clock.ts';
import { familyOf, identify, isAlive, type ProcessIdentity, signalAll } from '../base/processes.ts';
import { retry } from '../base/retry.ts';

const KILL_PATIENCE_MS = 5000;
const LEADER_POLL_MS = 5;

export interface Start {
  argv: string[];
  env: Record<string, string>;
  folder: string;
  /** Its output is appended to this file. A pipe would end with the agent. */
  log: string;
  /** Puts the process on disk. */
  record(identity: ProcessIdentity | undefined): void;
}

/**
 * Gives how the process ended, or undefined for success. It waits for a line before it runs the command,
 * and gets that line once it is on record. An agent that dies in between therefore leaves no process
 * that its successor would not know of.
 */
export async function runRecorded({ argv, env, folder, log, record }: Start, signal: AbortSignal) {
  const output = openSync(log, 'a', 0o600);
  const child = spawn('/bin/sh', ['-c', 'read -r go && exec "$@" </dev/null', 'sh', ...argv], {
    cwd: folder,
    env: { ...process.env, ...env },
    detached: true,
    stdio: ['pipe', output, output],
  });
  closeSync(output);
  child.stdin?.on('error', () => {});
  const exit = once(child, 'exit', { signal });
  exit.catch(() => {});
  try {
    record(child.pid === undefined ? undefined : identify(child.pid));
    child.stdin?.write('\n');
  } finally {
    child.stdin?.end();
  }
  const [code, killedBy] = await exit;
  if (killedBy) return `was killed by ${killedBy}`;
  return code === 0 ? undefined : `exited with code ${code}`;
}

/** SIGTERM, or `ownSignal` to the leader alone, and SIGKILL for whatever is left after the grace. With no grace, SIGKILL at once. */
export async function endFamily(
  leader: ProcessIdentity | undefined,
  tag: string,
  graceMs: number,
  ownSignal?: NodeJS.Signals,
): Promise<void> {
  if (!leader) return;
  // The signal is sent at each look, to catch children that were born since the last.
  const awaitEnd = (timeoutMs: number, signal?: NodeJS.Signals) => {
    const look = async () => {
      const family = familyOf(leader, tag);
      if (signal) signalAll(family, signal);
      if (family.length > 0) throw new Error(`processes ${family.join(', ')} survive SIGKILL`);
    };
    return retry(look, { clock: systemClock, timeoutMs, when: () => true, longestPauseMs: 100 });
  };
  const kill = () => awaitEnd(KILL_PATIENCE_MS, 'SIGKILL');
  if (graceMs === 0) return kill();
  const family = familyOf(leader, tag);
  signalAll(ownSignal ? family.filter((pid) => pid === leader.pid) : family, ownSignal ?? 'SIGTERM');
  signalAll(family, 'SIGCONT');
  // A switchover may be waiting, and one process is cheap to look at.
  const deadlineMs = systemClock.now() + graceMs;
  while (isAlive(leader) && systemClock.now() < deadlineMs) await systemClock.sleep(LEADER_POLL_MS);
  // All of them: a shell in front of the server ends at once, while the server is still saving.
  await awaitEnd(deadlineMs - systemClock.now()).catch(kill);
}
