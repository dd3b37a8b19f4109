import { readFile } from 'node:fs/promises';
import type { Replica } from '../../replication/primitives.ts';
import type { Context } from './config.ts';
import { briefly, Connection, type Login, type Target } from './connection.ts';
import { tlsPortOf } from './index.ts';
import { currentSetup } from './setup.ts';
import { AGENT } from './users.ts';

const CONNECT_TIMEOUT_MS = 2000;

/** The agent's connections to its own server and to the other members'. */
export class Links {
  private readonly context: Context;
  private readonly open = new Set<Connection>();
  private kept: Connection | undefined;

  constructor(context: Context) {
    this.context = context;
  }

  /** There is one, which outlasts an abandoned call: what that call sent cannot then overtake a later one's commands. */
  async own(signal: AbortSignal): Promise<Connection> {
    if (this.kept?.isOpen) return this.kept;
    const { self, options } = this.context;
    const target = await this.targetOf(self.address, options.tls === 'required');
    const login: Login = [AGENT, currentSetup(this.context).agentPassword];
    const fresh = await briefly(CONNECT_TIMEOUT_MS, signal, (inTime) => Connection.open(target, login, inTime));
    if (this.kept?.isOpen) fresh.close();
    else this.kept = fresh;
    return this.kept;
  }

  async visit<T>(
    other: Replica,
    login: Login | undefined,
    signal: AbortSignal,
    use: (server: Connection) => Promise<T>,
  ): Promise<T> {
    const target = await this.targetOf(other.address, this.hasTls());
    const server = await briefly(CONNECT_TIMEOUT_MS, signal, (inTime) => Connection.open(target, login, inTime));
    this.open.add(server);
    return use(server).finally(() => {
      this.open.delete(server);
      server.close();
    });
  }

  async replicationPort(): Promise<number> {
    return this.hasTls() ? tlsPortOf(this.context) : this.context.port;
  }

  close(): void {
    for (const each of [this.kept, ...this.open]) each?.close();
  }

  private hasTls(): boolean {
    return currentSetup(this.context).program.hasTls;
  }

  private async targetOf(host: string, isSecure: boolean): Promise<Target> {
    const { port, tls } = this.context;
    return isSecure
      ? { host, port: tlsPortOf(this.context), tls: { ca: await readFile(tls.authority) } }
      : { host, port };
  }
}
