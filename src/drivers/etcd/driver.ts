import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { readFile, rename, rm } from 'node:fs/promises';
import { get } from 'node:https';
import { promisify } from 'node:util';
import { MusterError, messageOf } from '../../base/errors.ts';
import { writeWhole } from '../../base/write-whole.ts';
import { CREDENTIALS, SNAPSHOT } from '../../host/interface.ts';
import { readJson } from '../files.ts';
import type { Driver, Launch, Order } from '../interface.ts';
import { findProgram } from '../server-program.ts';
import { type Context, type Flags, firstFlags, launchOf, toArguments, urlOf } from './launch.ts';

/** A watcher that has seen a later revision than a snapshot's must not take the next ones for old news. */
const REVISION_BUMP: Flags = { 'bump-revision': '1000000000', 'mark-compacted': true };

/** What the member has been told to be. It is part of the agent's stored state. Without one, it stays stopped. */
interface Ticket {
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

  async launch(): Promise<Launch | undefined> {
    // First, so that a missing program shows before the cluster has heard of this member.
    const program = findProgram(this.context, ['etcd'], 'etcd-server');
    const ticket = await this.ticket();
    if (!ticket) return undefined;
    if (ticket.hasServed && !existsSync(`${this.state}/wal`)) {
      // Started empty, it would found a second cluster, or vote again in a term in which it has voted.
      const hint = `"muster replace ${this.context.self.node}" puts a new member in its place.`;
      throw new MusterError('failed', `its data is gone from ${this.context.data}`, hint);
    }
    return launchOf(this.context, program, ticket.flags);
  }

  /** etcd answers clients only once it has been in touch with a quorum. After that it answers without one. */
  async probe(signal: AbortSignal): Promise<void> {
    const { self, port, privateFolder } = this.context;
    const ticket = await this.ticket();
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
    if (!ticket || ticket.hasServed || (await this.ticket())?.token !== ticket.token) return;
    // Forced again at a later start, it would drop the members that have joined since.
    const { 'force-new-cluster': _, ...flags } = ticket.flags;
    this.keep({ ...ticket, flags, hasServed: true });
  }

  async obey(order: Order): Promise<void> {
    if (order.kind === 'halt') return this.halt();
    const { token } = order;
    const earlier = await this.ticket();
    // A newcomer that has yet to get in is told again, as the members may be others by now.
    if (earlier?.token === token && (earlier.hasServed || order.kind !== 'join')) return;
    const flags = firstFlags(this.context, token, order.kind === 'join' ? order.peers : undefined);
    const restored = order.kind === 'restore' ? await this.restore(flags) : undefined;
    await this.halt();
    if (order.kind === 'join') flags['initial-cluster-state'] = 'existing';
    else if (order.kind === 'revive') {
      if (!existsSync(`${this.state}/wal`)) throw new Error(`there is no data in ${this.context.data} to recover from`);
      flags['force-new-cluster'] = true;
    } else if (existsSync(this.state)) await rename(this.state, `${this.state}.set-aside.${Date.now()}`);
    if (restored) await rename(restored, this.state);
    this.keep({ token, flags, hasServed: false });
    await this.context.server.restart();
  }

  /** Asked to stop, etcd would first keep its clients waiting for a second. */
  private async halt(): Promise<void> {
    this.keep(null);
    await this.context.server.restart(0);
  }

  /** Unpacks the snapshot beside the data, which is untouched if that fails. */
  private async restore(flags: Flags): Promise<string> {
    const { data, privateFolder, env } = this.context;
    const program = findProgram(this.context, ['etcdutl', 'etcdctl'], 'etcd-client');
    const run = (...words: string[]) =>
      promisify(execFile)(program, ['snapshot', 'restore', ...words], { env: { ...env, ETCDCTL_API: '3' } });
    const [folder, snapshot] = [`${data}/restoring`, `${privateFolder}/${SNAPSHOT}`];
    const canBump = (await run('--help')).stdout.includes('--bump-revision');
    await rm(folder, { recursive: true, force: true });
    await run(snapshot, ...toArguments({ ...flags, ...(canBump && REVISION_BUMP), 'data-dir': folder }));
    await rm(snapshot);
    return `${folder}/member`;
  }

  private ticket(): Promise<Ticket | null | undefined> {
    return readJson(this.ticketFile);
  }

  private keep(ticket: Ticket | null): void {
    writeWhole(this.ticketFile, JSON.stringify(ticket));
  }
}
