import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { systemClock } from '../base/clock.ts';
import { messageOf } from '../base/errors.ts';
import { familyOf, identify, isAlive, type ProcessIdentity, signalAll } from '../base/processes.ts';
import { backoffMs, retry } from '../base/retry.ts';
import type { ProcessState } from '../planner/observed.ts';
import { withoutWaitingShell } from './command.ts';
import type { Stored } from './state.ts';

const FIRST_BACKOFF_MS = 100;
const LONGEST_BACKOFF_MS = 30_000;
/** A process that lasted this long did not crash on starting, and its backoff begins anew. */
const STEADY_MS = 10_000;
/** An adopted process is not our child, so its end has to be looked for. */
const ADOPTED_POLL_MS = 250;
const KILL_PATIENCE_MS = 5000;

/** Keeps one member's process running. */
export class Supervisor {
  readonly stored: Stored;
  private readonly save: () => void;
  private readonly log: (message: string) => void;
  private readonly stopping = new AbortController();
  private loop: Promise<void> = Promise.resolve();
  private crashes = 0;
  private lastExit: string | undefined;

  constructor(stored: Stored, save: () => void, log: (message: string) => void) {
    this.stored = stored;
    this.save = save;
    this.log = log;
  }

  get state(): ProcessState {
    const { running, restarts } = this.stored;
    const live = running && isAlive(running.identity) ? running : undefined;
    const uptimeMs = live ? Math.max(0, Date.now() - live.startedMs) : 0;
    const crashes = uptimeMs < STEADY_MS ? this.crashes : 0;
    return { pid: live?.identity.pid ?? null, uptimeMs, restarts, crashes, lastExit: this.lastExit };
  }

  /** Adopts the recorded process if it still runs, or else starts one. */
  start(): void {
    const { signal } = this.stopping;
    this.loop = this.supervise(signal).catch((error) => {
      if (!signal.aborted) throw error;
    });
  }

  /** Ends the process and its descendants: SIGTERM, and SIGKILL for whatever is left after the timeout. */
  async stop(timeoutMs: number): Promise<void> {
    this.stopping.abort();
    await this.loop;
    const family = this.family();
    signalAll(family, 'SIGTERM');
    signalAll(family, 'SIGCONT');
    // All of them: a shell in front of the server ends at once, while the server is still saving.
    await this.awaitEnd(timeoutMs).catch(() => this.awaitEnd(KILL_PATIENCE_MS, 'SIGKILL'));
    this.stored.running = undefined;
  }

  private family(): number[] {
    const { running, assignment } = this.stored;
    return running ? familyOf(running.identity, assignment.tag) : [];
  }

  /** The signal is sent at each look, to catch children that were born since the last. */
  private awaitEnd(timeoutMs: number, signal?: NodeJS.Signals): Promise<void> {
    const look = async () => {
      const family = this.family();
      if (signal) signalAll(family, signal);
      if (family.length > 0) throw new Error(`processes ${family.join(', ')} survive SIGKILL`);
    };
    return retry(look, { clock: systemClock, timeoutMs, when: () => true, longestPauseMs: 100 });
  }

  private async supervise(signal: AbortSignal): Promise<void> {
    const { stored } = this;
    for (;;) {
      const exit = await (stored.running ? this.watch(stored.running.identity, signal) : this.launch(signal)).catch(
        (error) => {
          signal.throwIfAborted();
          return `could not start: ${messageOf(error)}`;
        },
      );
      const uptimeMs = stored.running ? Date.now() - stored.running.startedMs : 0;
      // Children that it left would hold on to its port.
      await this.awaitEnd(KILL_PATIENCE_MS, 'SIGKILL').catch((error) => this.log(messageOf(error)));
      stored.running = undefined;
      stored.restarts++;
      this.lastExit = exit;
      this.crashes = uptimeMs < STEADY_MS ? this.crashes + 1 : 1;
      const pauseMs = backoffMs(this.crashes, FIRST_BACKOFF_MS, LONGEST_BACKOFF_MS);
      this.log(`${exit}; starting again in ${pauseMs} ms`);
      await systemClock.sleep(pauseMs, signal);
    }
  }

  private async watch(identity: ProcessIdentity, signal: AbortSignal): Promise<string> {
    while (isAlive(identity)) await systemClock.sleep(ADOPTED_POLL_MS, signal);
    return 'ended';
  }

  /**
   * The process waits for a line before it runs the command, and gets that line once its pid is on
   * disk. An agent that dies in between therefore leaves no process that its successor would not know of.
   */
  private async launch(signal: AbortSignal): Promise<string> {
    const { command, env, folder, log } = this.stored.assignment;
    const output = openSync(log, 'a', 0o600);
    const gate = 'read -r go && exec /bin/sh -c "$0" </dev/null';
    const child = spawn('/bin/sh', ['-c', gate, withoutWaitingShell(command)], {
      cwd: folder,
      env: { ...process.env, ...env },
      detached: true,
      stdio: ['pipe', output, output],
    });
    closeSync(output);
    child.stdin?.on('error', () => {});
    const identity = child.pid === undefined ? undefined : identify(child.pid);
    this.stored.running = identity && { identity, startedMs: Date.now() };
    try {
      this.save();
    } catch (error) {
      // On a full disk, a service that runs unrecorded is better than one that does not run.
      this.log(`cannot record its process: ${messageOf(error)}`);
    }
    child.stdin?.end('\n');
    const [code, killedBy] = await once(child, 'exit', { signal });
    return killedBy ? `was killed by ${killedBy}` : `exited with code ${code}`;
  }
}
