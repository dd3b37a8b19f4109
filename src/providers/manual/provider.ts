import { MusterError } from '../../base/errors.ts';
import type { Host } from '../../host/interface.ts';
import { proxyOf } from '../../plan/model.ts';
import { courierOf, type NodeRecord } from '../../planner/records.ts';
import type { LaunchContext, Provider, ProviderContext } from '../interface.ts';

/** A machine is somebody's host to which Muster does not log in. It calls the broker, or another node acts for it. */
export class ManualProvider implements Provider {
  private readonly context: ProviderContext;

  constructor(context: ProviderContext) {
    this.context = context;
  }

  async launch(node: NodeRecord, context: LaunchContext) {
    const proxy = proxyOf(node.spec);
    if (proxy) await context.remember({ proxy: this.context.nodes.get(proxy)?.id ?? null });
    const host = proxy ? await this.lodging(node, proxy) : await (await this.context.couriers()).enrol(node, context);
    if (!host) throw new MusterError('failed', `its proxy ${proxy} has gone`, '"muster repair" replaces it.');
    return { ...(await host.claim(context.signal)), address: String(node.spec.access.address) };
  }

  async connect(node: NodeRecord, signal: AbortSignal): Promise<Host | undefined> {
    const proxy = proxyOf(node.spec);
    if (!proxy) return (await this.context.couriers()).connect(node, signal);
    // What it had on an earlier incarnation of its proxy went with that.
    return node.handle.proxy === this.context.nodes.get(proxy)?.id ? this.lodging(node, proxy) : undefined;
  }

  async destroy(node: NodeRecord, connect: () => Promise<Host | undefined>, signal: AbortSignal): Promise<void> {
    // A courier is enrolled before anything is written through it, and dismissed only after this.
    if (proxyOf(node.spec) || courierOf(node)?.state === 'enrolled') await (await connect())?.release(signal);
  }

  async close(): Promise<void> {}

  private async lodging({ id, spec }: NodeRecord, proxy: string): Promise<Host | undefined> {
    const record = this.context.nodes.get(proxy);
    return record && (await this.context.connect(record))?.lodge({ id, name: spec.name });
  }
}
