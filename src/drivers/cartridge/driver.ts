import { rmSync, symlinkSync } from 'node:fs';
import { relative } from 'node:path';
import { endpoint } from '../../base/endpoint.ts';
import { resolvePath } from '../../base/paths.ts';
import type { Driver, Launch, Order, ReplicaContext } from '../interface.ts';
import { isOwnData, markOf } from '../owner.ts';
import { checkFree } from '../ports.ts';
import { findProgram } from '../server-program.ts';
import { Control, SOCKET } from '../tarantool/control.ts';
import { identityOf, replaceStore, storeIn } from '../tarantool/data.ts';
import { runErrand } from '../tarantool/errand.ts';
import { PROGRAM_LINK } from './consoles.ts';
import type { Options } from './keys.ts';
import { COMPILE, SELF } from './lua.ts';
import type { Report } from './reports.ts';

/** One instance. It starts by itself, and its place in the cluster is the business of `CartridgeAdmin`. */
export class CartridgeDriver implements Driver {
  private readonly context: ReplicaContext<Options>;
  private readonly control: Control;
  private isHalted = false;

  constructor(context: ReplicaContext<Options>) {
    this.context = context;
    this.control = new Control(context.privateFolder);
  }

  async vet(isInPlace: boolean): Promise<void> {
    const { context } = this;
    isOwnData(context, await identityOf(context.data));
    const [program, app] = this.command();
    const env = { ...context.env, MUSTER_TAGS: undefined };
    await runErrand({ program, lua: COMPILE, input: app, env, failure: 'Tarantool will not start' });
    if (!isInPlace) await checkFree('0.0.0.0', [context.port]);
  }

  /** One that has lost its data starts as a stranger. With its old config, it would lead its set again, and empty. */
  async launch(): Promise<Launch | undefined> {
    const { context } = this;
    if (this.isHalted) return undefined;
    if (!isOwnData(context, await identityOf(context.data)))
      await replaceStore(context.data, markOf(context), async () => {});
    const argv = this.command();
    const link = `${context.privateFolder}/${PROGRAM_LINK}`;
    rmSync(link, { force: true });
    symlinkSync(argv[0], link);
    const variables = Object.entries(this.settings()).map(([name, value]) => [
      `TARANTOOL_${name.toUpperCase()}`,
      value,
    ]);
    return { argv, env: Object.fromEntries(variables) };
  }

  async probe(signal: AbortSignal): Promise<void> {
    const { state, error } = await this.control.run<Report>(SELF, null, signal);
    if (state !== 'Unconfigured' && state !== 'RolesConfigured') throw new Error(error ?? `its state is ${state}`);
  }

  async obey({ kind }: Order): Promise<void> {
    if (kind !== 'halt') return;
    this.isHalted = true;
    await this.context.server.restart();
  }

  async end(): Promise<void> {
    this.control.close();
  }

  private command(): [program: string, app: string] {
    const { context } = this;
    return [findProgram(context, ['tarantool'], 'tarantool'), resolvePath(context.folder, context.options.app ?? '')];
  }

  /** Cartridge reads them from the environment, where they prevail over what the application passes. */
  private settings(): Record<string, string> {
    const { options, self, port, data, folder, privateFolder } = this.context;
    return {
      wal_mode: 'fsync',
      feedback_enabled: 'false',
      swim_broadcast: 'false',
      http_enabled: String(options.settings?.http_port !== undefined),
      ...options.settings,
      advertise_uri: endpoint(self.address, port),
      alias: options.name ?? self.node,
      cluster_cookie: this.context.passwords().admin,
      // The whole path may be longer than a socket's can be.
      console_sock: `./${relative(folder, privateFolder)}/${SOCKET}`,
      workdir: storeIn(data),
    };
  }
}
