// A proxied node has its folder, and runs its programs, on the machine of its proxy.

import { MusterError } from '../base/errors.ts';
import type { Host } from '../host/interface.ts';
import { proxyOf } from '../plan/model.ts';
import type { NodeRecord } from '../planner/records.ts';
import type { LaunchContext, ProviderContext } from './interface.ts';

/** Undefined if its proxy has gone: what it had on an earlier incarnation went with that. */
export async function lodgingOf(
  { nodes, connect }: ProviderContext,
  { id, spec }: NodeRecord,
): Promise<Host | undefined> {
  const proxy = nodes.get(proxyOf(spec) ?? '');
  if (!proxy || proxy.id !== nodes.get(spec.name)?.handle.proxy) return undefined;
  return (await connect(proxy))?.lodge({ id, name: spec.name });
}

export async function takeLodging(
  context: ProviderContext,
  node: NodeRecord,
  { remember }: LaunchContext,
): Promise<Host> {
  const proxy = proxyOf(node.spec) ?? '';
  await remember({ proxy: context.nodes.get(proxy)?.id ?? null });
  const host = await lodgingOf(context, node);
  if (!host) throw new MusterError('failed', `its proxy ${proxy} has gone`, '"muster repair" replaces it.');
  return host;
}
