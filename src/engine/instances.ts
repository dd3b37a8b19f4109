// Every instance that a deployment has had in a cloud.

import type { Plan } from '../plan/model.ts';
import { withLateNodes } from '../planner/sheets.ts';
import { connected } from './connections.ts';
import type { Ledger } from './ledger.ts';
import { locked } from './operation.ts';
import { cloudStatuses } from './status.ts';
import type { World } from './world.ts';

export interface Instance {
  id: string;
  node: string;
  /** The cloud's own word. */
  state: string;
  isKilled: boolean;
}

/** As they were before those that are `doomed` were terminated: all that still run, or those that no node has. */
export function instancesOf(
  world: World,
  ledger: Ledger,
  plan: Plan,
  doomed?: 'all' | 'orphans',
  signal?: AbortSignal,
) {
  const list = (held?: AbortSignal) =>
    connected(world, ledger, { plan, signals: [signal, held] }, async (connections): Promise<Instance[]> => {
      const { fleet } = connections;
      const specs = [...withLateNodes(plan, ledger).nodes, ...[...ledger.nodes.values()].map(({ spec }) => spec)];
      const assets = (await fleet.inventory(specs)).filter(
        ({ kind, deploymentId }) => kind === 'machine' && deploymentId === ledger.record?.id,
      );
      const instances = new Map<string, Instance>();
      const note = (id: string, node: string, state: string) => instances.set(id, { id, node, state, isKilled: false });
      for (const { instance, name } of (await ledger.history()).machines)
        if (instance) note(instance, name, 'terminated');
      for (const { id, node } of assets) note(id, node, 'running');
      for (const [node, { id, state }] of await cloudStatuses(connections, doomed !== 'orphans'))
        if (state) note(id, node, state === 'gone' ? 'terminated' : state);
      const end = async (asset: (typeof assets)[number]) => {
        const record = ledger.nodes.get(asset.node);
        const isHeld = record?.id === asset.nodeId && (await fleet.provider(record)).holds?.(record, asset);
        if (!doomed || (isHeld && doomed === 'orphans')) return;
        await asset.discard();
        (instances.get(asset.id) as Instance).isKilled = true;
      };
      await Promise.all(assets.map(end));
      return [...instances.values()];
    });
  // Under the lock, so that nothing which a run is just making can be taken for an orphan.
  return doomed ? locked(world, ledger, 'clean', (_, lock) => list(lock.signal)) : list();
}
