import { systemClock } from '../../base/clock.ts';
import { messageOf } from '../../base/errors.ts';
import { retry } from '../../base/retry.ts';
import type { Primitives, Realignment, Replica, Sight, Term } from '../../replication/primitives.ts';
import type { Launch } from '../interface.ts';
import { until } from '../until.ts';
import { type Context, DEAD_PORT, PING_PERIOD, PING_PERIOD_SECONDS } from './config.ts';
import { briefly, type Command, type Connection, isLinked, type Login, positionOf } from './connection.ts';
import { createData, identityOf, mark, setAside } from './data.ts';
import type { Options } from './index.ts';
import { Links } from './links.ts';
import { prepareLaunch, retune, updateUsers, vet } from './setup.ts';
import { sightOf } from './sight.ts';
import { admit, dismiss, followerName, followerOf, followerUsers, PEER } from './users.ts';

const ANSWER_TIMEOUT_MS = 2000;
const ADMISSION_WAIT_MS = 500;
const QUICK_POLL_MS = 5;
const LONGEST = 2 ** 31 - 1;

/** Pings go on during a pause, and each one moves the offset. */
const PAUSE: Command[] = [
  ['CONFIG', 'SET', PING_PERIOD, LONGEST],
  ['CLIENT', 'PAUSE', LONGEST, 'WRITE'],
];
const RESUME: Command[] = [
  ['CLIENT', 'UNPAUSE'],
  ['CONFIG', 'SET', PING_PERIOD, PING_PERIOD_SECONDS],
];

/** Asks again while the server loads data or runs a script. Any other error ends the wait. */
function patiently<Reply>(server: Connection, command: Command, signal: AbortSignal): Promise<Reply> {
  const when = (error: unknown) => /^(LOADING|BUSY) /.test(messageOf(error));
  const options = { clock: systemClock, signal, timeoutMs: Number.POSITIVE_INFINITY, longestPauseMs: 25, when };
  return retry(() => server.call<Reply>(command, signal), options);
}

const followerNames = async (server: Connection, signal: AbortSignal): Promise<string[]> =>
  (await server.call<string[]>(['ACL', 'USERS'], signal)).filter(followerOf);

export class ValkeyPrimitives implements Primitives<Options> {
  private context: Context;
  private readonly links: Links;
  private isHeld = false;

  constructor(context: Context) {
    this.context = context;
    this.links = new Links(context);
  }

  vet(): Promise<void> {
    return vet(this.context);
  }

  identity(): Promise<string | undefined> {
    return identityOf(this.context.data);
  }

  create(): Promise<void> {
    return createData(this.context.data);
  }

  async launch(): Promise<Launch | undefined> {
    return this.isHeld ? undefined : prepareLaunch(this.context);
  }

  look(signal: AbortSignal): Promise<Sight> {
    return briefly(ANSWER_TIMEOUT_MS, signal, async (inTime) => sightOf(await this.links.own(inTime), inTime));
  }

  async detach(signal: AbortSignal): Promise<number> {
    const server = await this.links.own(signal);
    await this.shut(server, signal);
    return positionOf(await server.info(signal));
  }

  async lead(term: Term, signal: AbortSignal): Promise<number> {
    const server = await this.links.own(signal);
    const names = term.followers.map((each) => followerName(term.epoch, each));
    await server.run(dismiss((await followerNames(server, signal)).filter((name) => !names.includes(name))), signal);
    await updateUsers(this.context, server, signal);
    await patiently(server, ['REPLICAOF', 'NO', 'ONE'], signal);
    // Only now, since a follower that can log in takes that to mean that it will be fed.
    await server.run([...admit(followerUsers(names, this.context.passwords())), ...RESUME], signal);
    return positionOf(await server.info(signal));
  }

  async drain(heir: Replica, signal: AbortSignal): Promise<void> {
    const server = await this.links.own(signal);
    await server.run(PAUSE, signal);
    const own = await server.info(signal);
    // The heir is asked, because by itself it reports only once a second.
    const hasAll = async (other: Connection) => {
      const info = await other.info(signal);
      return info.master_replid === own.master_replid && positionOf(info) === positionOf(own);
    };
    await this.links.visit(heir, this.peerLogin(), signal, async (other) => {
      await until(async () => !other.isOpen || hasAll(other), signal, QUICK_POLL_MS);
      if (!other.isOpen) throw new Error(`the server on ${heir.node} hung up before it had caught up`);
    });
  }

  async follow(term: Term, signal: AbortSignal): Promise<void> {
    const server = await this.links.own(signal);
    const [user, password] = this.followerLogin(term);
    const [info, lastUser] = await Promise.all([server.info(signal), server.setting('masteruser', signal)]);
    if (lastUser === user && info.master_host === term.leader.address && Number(info.master_port) !== DEAD_PORT) return;
    // A link from an earlier epoch would otherwise live on, if the leader is the same.
    await this.shut(server, signal);
    // The leader may be a moment behind, and a server that is turned away tries again only after a second.
    await briefly(ADMISSION_WAIT_MS, signal, (inTime) => this.admission(term, inTime, QUICK_POLL_MS)).catch(() => {});
    await server.call(['CONFIG', 'SET', 'masteruser', user, 'masterauth', password], signal);
    await server.call(['REPLICAOF', term.leader.address, await this.links.replicationPort()], signal);
  }

  async realign(term: Term, how: Realignment, signal: AbortSignal): Promise<void> {
    const { server, data } = this.context;
    if (how !== 'refill') await this.startEmpty();
    else if (server.state.isHeld) await server.restart();
    await until(() => this.look(signal), signal);
    await until(() => this.admission(term, signal).then(() => true), signal, 100);
    await this.follow(term, signal);
    await until(async () => (await this.look(signal)).isStreaming, signal);
    const goal = await until(async () => positionOf(await this.infoOf(term.leader, signal)), signal, 100);
    await until(async () => {
      const info = await (await this.links.own(signal)).info(signal);
      // After a full copy, the log on disk is the old one until it has been rewritten.
      const isOnDisk = info.aof_rewrite_in_progress === '0' && info.aof_rewrite_scheduled === '0';
      return isLinked(info) && positionOf(info) >= goal && isOnDisk;
    }, signal);
    mark(data, term.dataId);
  }

  async leads(other: Replica, signal: AbortSignal): Promise<boolean> {
    const info = await this.infoOf(other, signal).catch(() => signal.throwIfAborted());
    return info?.role === 'master';
  }

  async retune(options: Options, signal: AbortSignal): Promise<boolean> {
    const context = { ...this.context, options };
    const isDone = await retune(context, await this.links.own(signal), signal);
    if (isDone) this.context = context;
    return isDone;
  }

  close(): void {
    this.links.close();
  }

  /** It keeps its replication id and offset, so that the next leader need send only what it lacks. */
  private async shut(server: Connection, signal: AbortSignal): Promise<void> {
    const [role] = await patiently<string[]>(server, ['ROLE'], signal);
    // This fails every WAIT. It comes before the pause ends, or the writes that were held back would be taken.
    await patiently(server, ['REPLICAOF', this.context.self.address, DEAD_PORT], signal);
    const followers = await followerNames(server, signal);
    // Should it lead again, WAIT could confirm a session's old offset in a history that lacks the write.
    // The followers go last, to show a later agent that this is still to do.
    if (role === 'master' || followers.length > 0) await server.call(['CLIENT', 'KILL', 'TYPE', 'normal'], signal);
    await server.run([...dismiss(followers), ...RESUME], signal);
  }

  private async startEmpty(): Promise<void> {
    const { server, data } = this.context;
    this.isHeld = true;
    try {
      await server.restart();
      await setAside(data);
    } finally {
      this.isHeld = false;
      await server.restart();
    }
  }

  /** Returns once the leader lets this member in. Rejects if there is no connection to it. */
  private admission(term: Term, signal: AbortSignal, pollMs?: number): Promise<void> {
    return this.links.visit(term.leader, undefined, signal, async (leader) => {
      const logIn: Command = ['AUTH', ...this.followerLogin(term)];
      await until(async () => !leader.isOpen || leader.call(logIn, signal), signal, pollMs);
      if (!leader.isOpen) throw new Error(`the server on ${term.leader.node} hung up`);
    });
  }

  private infoOf(other: Replica, signal: AbortSignal) {
    return briefly(ANSWER_TIMEOUT_MS, signal, (inTime) =>
      this.links.visit(other, this.peerLogin(), inTime, (server) => server.info(inTime)),
    );
  }

  private followerLogin({ epoch }: Term): Login {
    return [followerName(epoch, this.context.self), this.context.passwords().replication];
  }

  private peerLogin(): Login {
    return [PEER, this.context.passwords().replication];
  }
}
