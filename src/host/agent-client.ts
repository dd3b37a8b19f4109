import { createInterface } from 'node:readline';
import type { Duplex } from 'node:stream';
import { type Envelope, type Reply, type Request, type Results, SOCKET } from '../agent/protocol.ts';
import { MusterError, Unreachable } from '../base/errors.ts';
import { within } from '../base/within.ts';
import { agentFolder, type Site } from './site.ts';

const ANSWER_MS = 5000;

/** Nothing listens on the agent's socket. */
export class AgentStopped extends Unreachable {
  constructor({ node }: Site) {
    super('transient', `the agent on ${node.name} is not running`, '"muster repair" starts it.');
  }
}

interface Channel {
  stream: Duplex;
  waiting: Map<number, (reply: Reply | undefined) => void>;
}

/** Sends requests to a node's agent, connecting when it has to. */
export class AgentClient {
  private readonly site: Site;
  private channel: Channel | undefined;
  private lastId = 0;

  constructor(site: Site) {
    this.site = site;
  }

  /** `workMs` is how long the request's own work may take. */
  async request<R extends Request>(request: R, signal?: AbortSignal, workMs = 0): Promise<Results[R['type']]> {
    const { stream, waiting } = this.channel ?? this.connect();
    const envelope: Envelope = { id: ++this.lastId, request };
    const answer = new Promise<Reply | undefined>((resolve) => waiting.set(envelope.id, resolve));
    stream.write(`${JSON.stringify(envelope)}\n`);
    const reply = await within(answer, ANSWER_MS + workMs, `the agent on ${this.site.node.name}`, signal);
    if (!reply) throw new AgentStopped(this.site);
    if ('error' in reply) {
      const message = `the agent on ${this.site.node.name} says: ${reply.error}`;
      throw new MusterError(reply.isRefusal ? 'refused' : 'failed', message);
    }
    return reply.result as Results[R['type']];
  }

  close(): void {
    this.channel?.stream.destroy();
    this.channel = undefined;
  }

  private connect(): Channel {
    const folder = agentFolder(this.site);
    let stream: Duplex;
    try {
      stream = this.site.transport.dial(`${folder}/${SOCKET}`, ['sh', `${folder}/start`, 'relay']);
    } catch (error) {
      throw error instanceof Unreachable ? error : new AgentStopped(this.site);
    }
    const channel: Channel = { stream, waiting: new Map() };
    const end = () => {
      if (this.channel === channel) this.channel = undefined;
      for (const resolve of channel.waiting.values()) resolve(undefined);
      stream.destroy();
    };
    stream.on('error', end).on('end', end).on('close', end);
    const lines = createInterface({ input: stream }).on('error', end);
    lines.on('line', (line) => {
      // A login may print a greeting before the relay starts.
      const start = line.indexOf('{"id":');
      if (start < 0) return;
      const reply: Reply = JSON.parse(line.slice(start));
      channel.waiting.get(reply.id)?.(reply);
      channel.waiting.delete(reply.id);
    });
    this.channel = channel;
    return channel;
  }
}
