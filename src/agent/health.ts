// A member's HTTP port. Load balancers ask it who leads, and the other members' agents bring their pulses.

import { createHmac, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { Agent, createServer, type IncomingMessage, request, type Server } from 'node:http';
import type { Pulse } from '../replication/hearing.ts';
import type { Replica } from '../replication/primitives.ts';
import type { ReplicaState } from '../replication/state.ts';

const HEADER = 'muster-pulse';

export interface HealthOptions {
  self: Replica;
  port: number;
  /** Pulses are signed with it. */
  secret(): string;
  state(): ReplicaState;
  answer(pulse: Pulse): Pulse;
}

const CHECKS = new Map<string, (state: ReplicaState) => boolean>([
  [
    '/primary',
    ({ role, charter }) => role === 'leader' || (role === 'follower' && charter?.policy.isEveryoneWritable === true),
  ],
  ['/replica', ({ role }) => role === 'follower'],
  ['/health', ({ role }) => role !== 'closed'],
]);

export class HealthPort {
  private readonly options: HealthOptions;
  private readonly server: Server;
  private readonly connections = new Agent({ keepAlive: true });

  constructor(options: HealthOptions) {
    this.options = options;
    this.server = createServer((message, response) => {
      const { status, headers, body } = this.respond(message);
      response.writeHead(status, headers).end(body);
    });
  }

  async listen(): Promise<void> {
    await once(this.server.listen(this.options.port, this.options.self.address), 'listening');
  }

  close(): void {
    this.server.close();
    this.server.closeAllConnections();
    this.connections.destroy();
  }

  async send({ id, address }: Replica, pulse: Pulse, signal: AbortSignal): Promise<Pulse> {
    const headers = { [HEADER]: this.seal(pulse) };
    const asking = request({
      host: address,
      port: this.options.port,
      path: '/pulse',
      headers,
      agent: this.connections,
    });
    const abandon = () => asking.destroy();
    signal.addEventListener('abort', abandon);
    const [response] = await once(asking.on('error', Object).end(), 'response').finally(() =>
      signal.removeEventListener('abort', abandon),
    );
    const answer = this.unseal(response.on('error', Object).resume());
    if (answer?.id !== id) throw new Error(`${address} is not that member`);
    return answer;
  }

  private respond(message: IncomingMessage) {
    const { self, state, answer } = this.options;
    const [path = ''] = (message.url ?? '').split('?');
    const pulse = path === '/pulse' && this.unseal(message);
    if (pulse) return { status: 204, headers: { [HEADER]: this.seal(answer(pulse)) } };
    const check = CHECKS.get(path);
    if (!check) return { status: 404 };
    const now = state();
    const body = `${JSON.stringify({ node: self.node, role: now.role, epoch: now.charter?.epoch ?? null })}\n`;
    return { status: check(now) ? 200 : 503, headers: { 'content-type': 'application/json' }, body };
  }

  private sign(text: string): string {
    return createHmac('sha256', this.options.secret()).update(text).digest('hex');
  }

  private seal(pulse: Pulse): string {
    const text = JSON.stringify(pulse);
    return `${this.sign(text)}${text}`;
  }

  private unseal({ headers }: IncomingMessage): Pulse | undefined {
    const [, signature, text = ''] = /^([\da-f]{64})(.*)$/.exec(String(headers[HEADER])) ?? [];
    return signature && timingSafeEqual(Buffer.from(signature), Buffer.from(this.sign(text)))
      ? JSON.parse(text)
      : undefined;
  }
}
