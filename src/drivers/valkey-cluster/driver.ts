import { mkdirSync } from 'node:fs';
import { bounded } from '../../base/within.ts';
import { DEFAULT_FAILOVER_MS } from '../../plan/fields.ts';
import type { Driver, Launch, Order, ReplicaContext } from '../interface.ts';
import { isOwnData, markOf } from '../owner.ts';
import { checkFree } from '../ports.ts';
import type { Context } from '../valkey/config.ts';
import { identityOf, mark, setAside } from '../valkey/data.ts';
import { Links } from '../valkey/links.ts';
import { currentSetup, prepareLaunch, retune, vet } from '../valkey/setup.ts';
import { awaitSuccessor } from './gate.ts';
import { type Options, valkeyCluster } from './index.ts';

const RETUNE_MS = 20_000;

const timeoutOf = (options: Options): number => options.failover_timeout ?? DEFAULT_FAILOVER_MS;

function serverOptions(options: Options): Context['options'] {
  const settings = {
    'cluster-node-timeout': String(timeoutOf(options)),
    // A follower stays in the set that the plan gives it.
    'cluster-allow-replica-migration': 'no',
    ...options.settings,
  };
  return { ...options, settings, isClustered: true };
}

/** One member's server. It starts by itself, and its place in the cluster is the business of `ClusterAdmin`. */
export class ClusterDriver implements Driver {
  private context: Context;
  private readonly links: Links;
  private readonly stopping = new AbortController();
  private isHalted = false;

  constructor(context: ReplicaContext<Options>) {
    this.context = { ...context, options: serverOptions(context.options) };
    this.links = new Links(this.context);
  }

  async vet(isInPlace: boolean): Promise<void> {
    const { context } = this;
    mkdirSync(context.data, { recursive: true, mode: 0o700 });
    isOwnData(context, await identityOf(context.data));
    await vet(context);
    if (!isInPlace) await checkFree(context.self.address, valkeyCluster.ports?.(context) ?? []);
  }

  async launch(): Promise<Launch | undefined> {
    const { context, stopping } = this;
    if (this.isHalted) return undefined;
    if (!isOwnData(context, await identityOf(context.data))) {
      await setAside(context.data);
      mark(context.data, markOf(context));
    }
    const launch = await prepareLaunch(context);
    const { hasTls } = currentSetup(context).program;
    await awaitSuccessor({ context, hasTls, timeoutMs: timeoutOf(context.options), signal: stopping.signal });
    return launch;
  }

  async probe(signal: AbortSignal): Promise<void> {
    await (await this.links.own(signal)).call(['PING'], signal);
  }

  async obey({ kind }: Order): Promise<void> {
    if (kind !== 'halt') return;
    this.isHalted = true;
    await this.context.server.restart();
  }

  async retune(options: Options): Promise<boolean> {
    const context = { ...this.context, options: serverOptions(options) };
    const takeUp = async (signal: AbortSignal) => {
      const server = await this.links.own(signal).catch(() => undefined);
      return server !== undefined && retune(context, server, signal);
    };
    const isTaken = await bounded(takeUp, RETUNE_MS, 'its server', this.stopping.signal);
    if (isTaken) this.context = context;
    return isTaken;
  }

  async end(): Promise<void> {
    this.stopping.abort();
    this.links.close();
  }
}
