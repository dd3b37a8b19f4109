// Comparing every record of a deployment with every other, and removing what only the world has.

import type { Audit, AuditOptions, Finding } from '../../lib/fleet.js';
import { timestamp } from '../base/clock.ts';
import { MusterError, notConfirmed } from '../base/errors.ts';
import { brokerOf, type NodeSpec, type Plan } from '../plan/model.ts';
import { type Discrepancy, discrepanciesIn } from '../planner/audit.ts';
import { PLAIN_GOAL } from '../planner/observed.ts';
import type { NodeRecord } from '../planner/records.ts';
import type { Asset } from '../providers/interface.ts';
import { type Connections, connected } from './connections.ts';
import { situationOf } from './context.ts';
import type { Journal } from './journal.ts';
import type { Ledger } from './ledger.ts';
import { locked } from './operation.ts';
import type { World } from './world.ts';

const STOP_MS = 10_000;

type Found = Omit<Finding, 'orphan' | 'removed'> & { remove?(): Promise<void> };

export interface Auditing extends AuditOptions {
  /** What the plan file says now, if there is one, and how that differs from what was applied. */
  file?: { plan: Plan; drift: string[] };
}

/** Orphans are removed under the lock, so that nothing which a run is just making can be taken for one. */
export function audit(world: World, ledger: Ledger, options: Auditing): Promise<Audit> {
  if (options.deploymentId !== undefined && ledger.live) {
    const message = `"${ledger.name}" has its ledger, so --deployment-id could only name another deployment`;
    throw new MusterError('refused', message, 'Run audit with the plan of that one, and an empty --state.');
  }
  if (!options.removeOrphans || !ledger.record) return examine(world, ledger, options);
  return locked(world, ledger, 'audit', (journal, lock) =>
    examine(world, ledger, options, { journal, signal: lock.signal }),
  );
}

async function examine(
  world: World,
  ledger: Ledger,
  options: Auditing,
  held?: { journal: Journal; signal: AbortSignal },
) {
  const { file, removeOrphans, confirm } = options;
  const applied = ledger.live || !file ? await ledger.appliedPlan() : undefined;
  const plan = applied ?? { ...(file?.plan as Plan), nodes: [], services: [] };
  return connected(world, ledger, { plan, signals: [options.signal, held?.signal] }, async (connections) => {
    await connections.observer.observeAll(plan, () => false);
    const specs = [...(file?.plan.nodes ?? []), ...plan.nodes, ...[...ledger.nodes.values()].map(({ spec }) => spec)];
    const id = options.deploymentId ?? ledger.record?.id;
    const all: Found[] = [
      ...(file?.drift ?? []).map((message): Found => ({ source: 'plan', message })),
      ...discrepanciesIn(situationOf({ ...connections, plan, goal: PLAIN_GOAL })).map((each) =>
        withRemedy(connections, each),
      ),
      ...(await inClouds(connections, specs, id)),
      ...(await inBrokers(connections, specs, id)),
    ];
    const findings = all.map(
      ({ remove, ...found }): Finding => ({ ...found, orphan: remove !== undefined, removed: false }),
    );
    const orphans = removeOrphans ? findings.filter(({ orphan }) => orphan) : [];
    if (orphans.length > 0 && confirm && !(await confirm(orphans))) throw notConfirmed();
    for (const orphan of orphans) {
      const { node, service, message: detail } = orphan;
      const step = {
        verb: 'audit',
        user: world.actor.user,
        action: 'remove',
        service,
        node,
        detail,
        started: timestamp(world.clock),
      };
      const record = held?.journal.nextStep();
      // This also proves that the lock still holds.
      if (record) await held?.journal.commit(record({ ...step, ended: null, outcome: 'unfinished' }));
      await all[findings.indexOf(orphan)]?.remove?.();
      if (record) await held?.journal.commit(record({ ...step, ended: timestamp(world.clock), outcome: 'done' }));
      orphan.removed = true;
    }
    return ledger.redactor.json({
      deployment: ledger.name,
      clean: findings.every(({ removed }) => removed),
      findings,
    }) as Audit;
  });
}

/** Its process is stopped, and its files stay. */
function withRemedy({ ledger, fleet, signal }: Connections, { stray, ...found }: Discrepancy): Found {
  const remove = async () => {
    const host = await fleet.connect(ledger.nodes.get(found.node ?? '') as NodeRecord);
    const member = { id: '', service: found.service ?? '' };
    await (stray === 'process' ? host?.stop(member, STOP_MS, signal) : host?.detach(member, signal));
  };
  return stray ? { ...found, remove } : found;
}

async function inClouds({ ledger, fleet, signal }: Connections, specs: NodeSpec[], id: string | undefined) {
  const assets = await fleet.inventory(specs).catch(unchecked('provider', 'the cloud', signal));
  if (!Array.isArray(assets)) return [assets];
  const found: Found[] = [];
  const listed = new Set<NodeRecord>();
  for (const asset of assets) {
    const record = ledger.nodes.get(asset.node);
    if (record?.id !== asset.nodeId || !(await fleet.provider(record)).holds?.(record, asset))
      found.push(unrecorded(ledger, 'provider', asset, `the ${asset.kind} ${asset.id}, tagged for ${asset.node},`, id));
    else if (asset.kind === 'machine') listed.add(record);
  }
  for (const record of ledger.nodes.values()) {
    const { name: node } = record.spec;
    if (record.spec.isOwned && record.state === 'up' && !listed.has(record))
      found.push({ source: 'provider', node, message: `the cloud lists no machine with the tags of ${node}` });
  }
  return found;
}

async function inBrokers({ ledger, fleet, signal }: Connections, specs: NodeSpec[], id: string | undefined) {
  if (!specs.some(brokerOf)) return [];
  const couriers = await fleet.couriers();
  const assets = await couriers.inventory(specs, signal).catch(unchecked('broker', 'the broker', signal));
  if (!Array.isArray(assets)) return [assets];
  const titleOf = ({ kind, id }: Pick<Asset, 'kind' | 'id'>) => `the ${kind} ${id}`;
  const holdings = [...ledger.nodes].map(([node, record]) => ({ node, ...couriers.holdings(record) }));
  const [listed, allowed] = [assets, holdings.flatMap((each) => each.allowed)].map(
    (some) => new Set(some.map(titleOf)),
  );
  const missing = holdings.flatMap(({ node, needed }) =>
    needed
      .filter((each) => !listed?.has(titleOf(each)))
      .map((each): Found => ({ source: 'broker', node, id: each.id, message: `the broker has lost ${titleOf(each)}` })),
  );
  const extra = assets.filter((asset) => !allowed?.has(titleOf(asset)));
  return [...missing, ...extra.map((asset) => unrecorded(ledger, 'broker', asset, titleOf(asset), id))];
}

const unchecked =
  (source: Found['source'], what: string, signal: AbortSignal) =>
  (error: unknown): Found => {
    signal.throwIfAborted();
    if (!(error instanceof MusterError)) throw error;
    return { source, message: `${what} cannot be checked: ${error.message}` };
  };

/** A name is not an identity: only what carries `id` is this deployment's. */
function unrecorded(
  ledger: Ledger,
  source: Found['source'],
  asset: Asset,
  what: string,
  id: string | undefined,
): Found {
  const { node, deploymentId } = asset;
  const common = { source, node, id: asset.id, deploymentId };
  if (deploymentId === id) return { ...common, message: `${what} is not in the ledger`, remove: asset.discard };
  const whose = ledger.live ? 'another deployment of this name' : 'a deployment whose ledger is not here';
  return {
    ...common,
    ...(!ledger.live && { unclaimed: true }),
    message: `${what} is of ${whose}, with the id ${deploymentId}`,
  };
}
