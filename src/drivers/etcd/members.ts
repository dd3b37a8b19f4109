import { endpoint, splitEndpoint } from '../../base/endpoint.ts';
import { MusterError, Unreachable } from '../../base/errors.ts';
import { EtcdClient, type Manner } from '../../etcd/client.ts';
import type { Header, Member, StatusReply } from '../../etcd/etcd_pb.ts';
import { Rejection, WrongCertificate } from '../../etcd/failures.ts';
import type { Seat, SetView } from '../../planner/observed.ts';
import type { SetContext } from '../interface.ts';
import type { Options } from './index.ts';

/** Whoever acts on a set looks at it again before each try. */
export const ONCE: Manner = { patienceMs: 0 };
const LOCAL: Manner = { ...ONCE, isLocal: true };

interface Answer {
  client: EtcdClient;
  status: StatusReply;
  /** It has answered a linearizable read, so it is in touch with a quorum and has applied all before that. */
  isCurrent: boolean;
}

/** As etcdctl prints it. */
const nameOfId = (id: bigint): string => id.toString(16);

export const idOf = ({ id }: Seat): bigint => BigInt(`0x${id}`);

/** A connection to each member of a cluster, and what they say of it. */
export class Members {
  private readonly context: SetContext<Options>;
  private readonly clients = new Map<string, EtcdClient>();

  constructor(context: SetContext<Options>) {
    this.context = context;
  }

  at(address: string): EtcdClient {
    const { tls, port, ...options } = this.context;
    const access = () => ({ endpoints: [endpoint(address, port)], prefix: '', tls: tls() });
    const client = this.clients.get(address) ?? new EtcdClient({ ...options, access });
    this.clients.set(address, client);
    return client;
  }

  /** The leader if it can be reached, as etcd 3.4 loses who is asking when it forwards a promotion. */
  leaderIn({ seats, leader }: SetView): EtcdClient {
    const voters = seats.filter(({ isUp, isVoter }) => isUp && isVoter);
    const seat = voters.find(({ id }) => id === leader) ?? voters[0];
    if (!seat) throw new Unreachable('transient', `${this.context.title} has no voter that answers`);
    return this.at(seat.address);
  }

  async view(): Promise<SetView> {
    const outcomes = await Promise.allSettled(this.context.addresses().map((address) => this.ask(this.at(address))));
    const firsts = outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? outcome.value : []));
    // One that answered just before an election ended would pass for cut off, beside one that answered just after.
    const wasEarly = ({ isCurrent, status }: Answer) =>
      !isCurrent && !status.isLearner && status.leader === 0n && firsts.some((other) => other.isCurrent);
    const answers = await Promise.all(
      firsts.map((first) => (wasEarly(first) ? this.ask(first.client).catch(() => first) : first)),
    );
    const rank = ({ isCurrent, status }: Answer) => [Number(isCurrent), Number(status.raftIndex)] as const;
    const [best] = answers
      .filter(({ status }) => !status.isLearner)
      .sort((a, b) => rank(b)[0] - rank(a)[0] || rank(b)[1] - rank(a)[1]);
    if (!best)
      throw this.failureOf(outcomes.flatMap((outcome) => (outcome.status === 'rejected' ? outcome.reason : [])));
    const { members } = await best.client.call(({ cluster }, options) => cluster.memberList({}, options), LOCAL);
    const answerOf = ({ id }: Member) => answers.find(({ status }) => (status.header as Header).memberId === id);
    const hasQuorum = best.isCurrent && best.status.leader !== 0n;
    return {
      leader: hasQuorum ? nameOfId(best.status.leader) : undefined,
      seats: members.map((member) => seatOf(member, answerOf(member), hasQuorum)),
      alarms: best.status.errors.flatMap((error) => /alarm:\s*(\w+)/.exec(error)?.[1] ?? []),
    };
  }

  close(): void {
    for (const client of this.clients.values()) client.close();
  }

  private async ask(client: EtcdClient): Promise<Answer> {
    const askStatus = () => client.call(({ maintenance }, options) => maintenance.status({}, options), LOCAL);
    const status = await askStatus();
    if (status.isLearner || status.leader === 0n) return { client, status, isCurrent: false };
    const isCurrent = await client
      .call(({ kv }, options) => kv.range({ key: Buffer.from('health') }, options), ONCE)
      .then(
        () => true,
        (error) => error instanceof Rejection,
      );
    return { client, status: isCurrent ? await askStatus() : status, isCurrent };
  }

  private failureOf(errors: Error[]): Error {
    const { title, signal } = this.context;
    signal.throwIfAborted();
    const telling = errors.find((error) => error instanceof WrongCertificate || !(error instanceof MusterError));
    const causes = errors.map(({ message }) => message.replace(`${title} is unreachable: `, '')).join('; ');
    return telling ?? new Unreachable('transient', `${title} is unreachable: ${causes || 'it has no voter left'}`);
  }
}

function seatOf(
  { id, name, peerUrls: [url = ''], isLearner }: Member,
  answer: Answer | undefined,
  hasQuorum: boolean,
): Seat {
  return {
    id: nameOfId(id),
    name,
    url,
    address: splitEndpoint(url.replace(/^\w+:\/\//, '')).host,
    isVoter: !isLearner,
    isUp: answer !== undefined && (answer.isCurrent || isLearner || !hasQuorum),
    position: answer && Number(answer.status.raftIndex),
  };
}
