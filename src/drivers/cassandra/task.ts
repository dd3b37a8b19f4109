import { systemClock } from '../../base/clock.ts';
import { indent, messageOf } from '../../base/errors.ts';
import type { DriverHookContext } from '../interface.ts';
import type { Member } from './member.ts';
import { Nodetool } from './nodetool.ts';
import { probe } from './probe.ts';
import type { Info } from './reports.ts';

const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 10_000;
const MOST_OUTPUT_LINES = 15;

/** One try of a hook: what it knows, and its ways of waiting for the server. The hook's signal bounds them all. */
export class Task {
  readonly member: Member;
  readonly hook: DriverHookContext;
  readonly nodetool: Nodetool;
  private restarts: number;

  constructor(member: Member, hook: DriverHookContext) {
    this.member = member;
    this.hook = hook;
    this.nodetool = new Nodetool(member, hook.signal);
    this.restarts = member.server.state.restarts;
  }

  async restart(): Promise<void> {
    this.hook.signal.throwIfAborted();
    await this.member.server.restart();
    this.restarts = this.member.server.state.restarts;
    this.hook.signal.throwIfAborted();
  }

  /** Looks until `look` no longer names something to wait for. Fails if the server ends meanwhile. */
  async until(look: () => Promise<string | undefined>): Promise<void> {
    const startedMs = systemClock.now();
    for (let logged: string | undefined; ; ) {
      const awaited = await look().catch(async (error) => {
        await this.failIfEnded();
        throw error;
      });
      if (awaited === undefined) return;
      await this.failIfEnded();
      if (awaited !== logged) this.hook.log(`waiting for ${awaited}`);
      logged = awaited;
      // A short wait ends promptly, and one of hours is not spent starting JVMs.
      const pauseMs = Math.min(FIRST_PAUSE_MS + (systemClock.now() - startedMs) / 20, LONGEST_PAUSE_MS);
      await systemClock.sleep(pauseMs, this.hook.signal);
    }
  }

  isServing(): Promise<boolean> {
    return probe(this.member, this.hook.signal).then(
      () => true,
      () => false,
    );
  }

  untilServing(): Promise<void> {
    return this.until(async () => ((await this.isServing()) ? undefined : 'Cassandra to serve'));
  }

  /** Waits out a server that is still starting, and so cannot answer. */
  async info(): Promise<Info> {
    let info: Info | undefined;
    await this.until(async () => {
      try {
        info = await this.nodetool.info();
        return undefined;
      } catch (error) {
        return `Cassandra to answer: ${messageOf(error).split('\n')[0]}`;
      }
    });
    return info as Info;
  }

  /** An error that ends with the server's last lines. */
  async failure(message: string): Promise<Error> {
    const lines = (await this.member.server.output()).filter((line) => !/^\s+(at |\.\.\. \d+ )/.test(line));
    return new Error([message, ...lines.slice(-MOST_OUTPUT_LINES).map(indent)].join('\n'));
  }

  private async failIfEnded(): Promise<void> {
    this.hook.signal.throwIfAborted();
    const { restarts, lastExit = 'ended' } = this.member.server.state;
    if (restarts > this.restarts) throw await this.failure(`Cassandra ${lastExit}`);
  }
}
