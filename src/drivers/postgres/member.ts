import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { MusterError } from '../../base/errors.ts';
import { signalAll } from '../../base/processes.ts';
import { within } from '../../base/within.ts';
import type { Launch, ReplicaContext } from '../interface.ts';
import { until } from '../until.ts';
import { configText, settingsText, writeAccess } from './config.ts';
import { readControl } from './control.ts';
import { accountOf, Home, INSIDE } from './home.ts';
import { findPrograms, type Programs } from './installation.ts';
import type { Options } from './keys.ts';
import { lockHolder, sendersOf, workersOf } from './processes.ts';
import { type Following, writeRole } from './role.ts';
import { localSession, poll, type Session } from './session.ts';
import { SLOT_PREFIX } from './slots.ts';
import { historiesIn, historyName, timelineOf } from './wal.ts';

const STOP_GRACE_MS = 30_000;
const SENDER_SWEEP_MS = 50;
const START_POLL_MS = 10;

/** One member's server: starting it, stopping it, and having it read its configuration. */
export class Member {
  context: ReplicaContext<Options>;
  /** Why its users are not as planned. */
  alarm: string | undefined;
  private made: { home: Home; session: Session } | undefined;
  private isHeld = false;
  private firstRole: Following | undefined;

  constructor(context: ReplicaContext<Options>) {
    this.context = context;
  }

  get home(): Home {
    return this.parts().home;
  }

  get session(): Session {
    return this.parts().session;
  }

  programs(): Promise<Programs> {
    return findPrograms(this.context, this.home.read('data/PG_VERSION'));
  }

  async launch(): Promise<Launch | undefined> {
    const { firstRole } = this;
    this.firstRole = undefined;
    if (this.isHeld || !this.home.has('data')) return undefined;
    const { home, context } = this;
    const programs = await this.programs();
    await this.takeOver();
    this.closeData();
    home.write('postgresql.conf', settingsText(context, await readControl(home, programs)));
    home.write('revision.conf', '');
    writeAccess(home, context);
    writeRole(home, firstRole ?? { kind: 'closed' });
    const argv = [programs.postgres, '-D', `${INSIDE}/data`, `--config-file=${INSIDE}/postgresql.conf`];
    return { argv: home.command(argv) };
  }

  /**
   * A fast shutdown, which ends each session without a word of success. It would wait for every follower to take the
   * last of the log, so all WAL senders but `spared` are ended: again and again, as one with a full socket ignores
   * the first signal. The server stays down until `start`, which has to follow whether or not this fails.
   */
  private async stop(signal: AbortSignal, spared?: number): Promise<void> {
    const { server } = this.context;
    const { pid } = server.state;
    const sweep = () => signalAll(pid ? sendersOf(pid).filter((each) => each !== spared) : [], 'SIGTERM');
    this.isHeld = true;
    this.close();
    const timer = setInterval(sweep, SENDER_SWEEP_MS);
    const stopped = server.restart(STOP_GRACE_MS).finally(() => clearInterval(timer));
    await within(stopped, Number.POSITIVE_INFINITY, 'PostgreSQL', signal);
  }

  /** It does not wait for the server. Rewound data answers nobody until it has streamed, hence `role`. */
  start(role?: Following): Promise<void> {
    [this.isHeld, this.firstRole] = [false, role];
    return this.context.server.restart(STOP_GRACE_MS);
  }

  /** Does `work` with the server down, and starts it again come what may, in the role that `work` gives. */
  async whileStopped(signal: AbortSignal, work: () => Promise<Following | undefined>, spared?: number): Promise<void> {
    let role: Following | undefined;
    try {
      await this.stop(signal, spared);
      role = await work();
    } finally {
      await within(this.start(role), Number.POSITIVE_INFINITY, 'PostgreSQL', signal);
    }
  }

  async restart(signal: AbortSignal): Promise<void> {
    await this.whileStopped(signal, async () => undefined);
    await this.answers(signal);
  }

  async answers(signal: AbortSignal): Promise<void> {
    await until(() => this.session.value<boolean>('true', signal), signal, START_POLL_MS);
  }

  /**
   * Returns once every process of the server has been signalled. The postmaster signals them one by one, so that this
   * session has the news says nothing of the others. That it has the next news does.
   */
  async reload(signal: AbortSignal): Promise<void> {
    for (const revision of [randomUUID(), randomUUID()]) {
      this.home.write('revision.conf', configText({ 'muster.revision': revision }));
      await this.session.value('pg_reload_conf()', signal);
      await poll(
        () => this.session.value<boolean>("current_setting('muster.revision') = $1", signal, [revision]),
        signal,
      );
    }
  }

  close(): void {
    this.made?.session.close();
  }

  /** Not in the constructor: an unknown user is for `vet` to report. */
  private parts() {
    if (!this.made) {
      const { data, options, self, env, port } = this.context;
      const home = new Home(join(data, 'postgres'), accountOf(options.user, self.node), env);
      this.made = { home, session: localSession(home, port) };
    }
    return this.made;
  }

  /** Clears away what an earlier server left, which may have been killed, or have run as another user. */
  private async takeOver(): Promise<void> {
    const { home } = this;
    const holder = lockHolder(home);
    if (holder) {
      throw new MusterError(
        'failed',
        `process ${holder}, which Muster did not start, runs on ${home.data}`,
        'Stop it.',
      );
    }
    signalAll(workersOf(home), 'SIGKILL');
    for (const name of ['data/postmaster.pid', 'socket', 'pg_hba.conf', 'authority.pem', 'identity.pem', 'passfile']) {
      home.remove(name);
    }
    home.makeFolder('socket');
    const { account } = home;
    if (account && statSync(home.data).uid !== account.uid) {
      await promisify(execFile)('chown', ['-hR', `${account.uid}:${account.gid}`, home.data]);
    }
  }

  private closeData(): void {
    const { home } = this;
    home.write('data/standby.signal', '');
    home.remove('data/promote');
    for (const slot of readdirSync(home.path('data/pg_replslot'))) {
      if (slot.startsWith(SLOT_PREFIX)) home.remove(`data/pg_replslot/${slot}`);
    }
    // It may have fetched the history of a timeline that it could not follow, and would refuse to start with that.
    const timeline = timelineOf(home.data);
    for (const later of historiesIn(home.data).filter((each) => each > timeline)) {
      home.remove(`data/pg_wal/${historyName(later)}`);
    }
    // ALTER SYSTEM would outrank the role. Before version 17 it has no switch, but it fails without this file name.
    home.write('data/postgresql.auto.conf', '');
    home.remove('data/postgresql.auto.conf.tmp');
    home.makeFolder('data/postgresql.auto.conf.tmp');
  }
}
