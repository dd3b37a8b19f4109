import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { readFile, rename, rm } from 'node:fs/promises';
import { get } from 'node:https';
import { promisify } from 'node:util';
import { MusterError, messageOf } from '../../base/errors.ts';
import { writeWhole } from '../../base/write-whole.ts';
import { CREDENTIALS, SNAPSHOT } from '../../host/interface.ts';
import { asidePath, readJson } from '../files.ts';
import type { Driver, Launch, Order } from '../interface.ts';
import { findProgram } from '../server-program.ts';
import { type Context, type Flags, firstFlags, launchOf, toArguments, urlOf } from './launch.ts';
import { findUnpacker, unpack } from './unpack.ts';

/** What the member has been told to be. It is part of the agent's stored state. Without one, it stays stopped. */
interface Ticket {
  /** It begins with the member's id. */
  token: string;
  flags: Flags;
  /** It has served. From then on it starts only from its own data. */
  hasServed: boolean;
}

/** One member's server. Its place in the cluster is the business of `EtcdAdmin`. */
export class EtcdDriver implements Driver {
  private readonly context: Context;
  private readonly ticketFile: string;
  private readonly state: string;

  constructor(context: Context) {
    this.context = context;
    this.ticketFile = `${context.privateFolder}/ticket.json`;
    this.state = `${context.data}/member`;
  }

  /** etcd reads all its flags before it prints its version. */
  async vet(): Promise<void> {
    const { options, env } = this.context;
    const words = [...toArguments(options.settings ?? {}), '--version'];
    await promisify(execFile)(this.program(), words, { env }).catch((error) => {
      throw new Error(`etcd will not start: ${error.stderr?.split('\n')[0] || messageOf(error)}`);
    });
  }

  async launch(): Promise<Launch | undefined> {
    const ticket = this.ticket();
    if (!ticket) return undefined;
    if (ticket.hasServed && !existsSync(`${this.state}/wal`)) {
      // Started empty, it would found a second cluster, or vote again in a term in which it has voted.
      const hint = `"muster replace ${this.context.self.node}" puts a new member in its place.`;
      throw new MusterError('failed', `its data is gone from ${this.context.data}`, hint);
    }
    return launchOf(this.context, this.program(), ticket.flags);
  }

  /** etcd answers clients only once it has been in touch with a quorum. After that it answers without one. */
  async probe(signal: AbortSignal): Promise<void> {
    const { self, port, privateFolder } = this.context;
    const ticket = this.ticket();
    const [ca, identity] = await Promise.all(
      [CREDENTIALS.authority, CREDENTIALS.identity].map((name) => readFile(`${privateFolder}/${name}`)),
    );
    const request = get(`${urlOf(self.address, port)}/version`, {
      ca,
      cert: identity,
      key: identity,
      agent: false,
      signal,
    });
    const [response] = await once(request, 'response').catch((error) => {
      throw new Error(signal.aborted ? 'etcd does not answer, and may be waiting for a quorum' : messageOf(error));
    });
    response.resume();
    if (ticket && !ticket.hasServed && this.ticket()?.token === ticket.token) this.keep({ ...ticket, hasServed: true });
  }

  async obey(order: Order): Promise<void> {
    if (order.kind === 'halt') return this.halt();
    if (!('token' in order)) return;
    const { token } = order;
    const earlier = this.ticket();
    // A newcomer that has yet to get in is told again, as the members may be others by now.
    if (earlier?.token === token && (earlier.hasServed || order.kind !== 'join')) return;
    const flags = firstFlags(this.context, token, order.kind === 'join' ? order.peers : undefined);
    const unpacked = await this.prepare(order.kind, flags);
    await this.halt();
    if (order.kind === 'join') flags['initial-cluster-state'] = 'existing';
    if (order.kind === 'revive') flags['force-new-cluster'] = true;
    else if (earlier?.token !== token && existsSync(this.state)) await rename(this.state, asidePath(this.state));
    if (unpacked) await rename(unpacked, this.state);
    this.keep({ token, flags, hasServed: false });
    await this.context.server.restart();
  }

  /** All that may fail, while the data is still as it was. Gives the folder that is to take its place, if any. */
  private async prepare(kind: Order['kind'], flags: Flags): Promise<string | undefined> {
    const { data, privateFolder } = this.context;
    if (kind === 'revive') {
      if (!existsSync(`${this.state}/wal`)) throw new Error(`there is no data in ${data} to recover from`);
      findUnpacker(this.context);
    } else if (kind === 'rebuild') {
      // A forced start drops the end of the log, also where the database has it already. Newcomers who replayed
      // that log would differ from the survivor for ever. So the new cluster begins with the database alone.
      await this.halt({ isGentle: true });
      return unpack(this.context, `${this.state}/snap/db`, { ...flags, 'skip-hash-check': true });
    } else if (kind === 'restore') {
      const snapshot = `${privateFolder}/${SNAPSHOT}`;
      return unpack(this.context, snapshot, flags).finally(() => rm(snapshot, { force: true }));
    }
    return undefined;
  }

  /** Asked to stop, etcd writes its database out, but first keeps its clients waiting for a second. */
  private async halt({ isGentle = false } = {}): Promise<void> {
    this.keep(null);
    await this.context.server.restart(isGentle ? undefined : 0);
  }

  private program(): string {
    return findProgram(this.context, ['etcd'], 'etcd-server');
  }

  /** One that a member left here which the ledger has forgotten is not this member's. */
  private ticket(): Ticket | undefined {
    const ticket = readJson<Ticket | null>(this.ticketFile);
    return ticket?.token.startsWith(this.context.self.id) ? ticket : undefined;
  }

  private keep(ticket: Ticket | null): void {
    writeWhole(this.ticketFile, JSON.stringify(ticket));
  }
}
