// Comparing every record of a deployment with every other, and removing what only the world has.

import type { Audit, AuditOptions, Finding } from '../../lib/fleet.js';
import { timestamp } from '../base/clock.ts';
import { MusterError, notConfirmed } from '../base/errors.ts';
import type { NodeSpec, Plan } from '../plan/model.ts';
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
    const all: Found[] = [
      ...(file?.drift ?? []).map((message): Found => ({ source: 'plan', message })),
      ...discrepanciesIn(situationOf({ ...connections, plan, goal: PLAIN_GOAL })).map((each) =>
        withRemedy(connections, each),
      ),
      ...(await inClouds(connections, specs, options.deploymentId ?? ledger.record?.id)),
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

/** A name is not an identity: only what carries `id` is this deployment's. */
async function inClouds(
  { ledger, fleet, signal }: Connections,
  specs: NodeSpec[],
  id: string | undefined,
): Promise<Found[]> {
  let assets: Asset[];
  try {
    assets = await fleet.inventory(specs);
  } catch (error) {
    signal.throwIfAborted();
    if (!(error instanceof MusterError)) throw error;
    return [{ source: 'provider', message: `the cloud cannot be checked: ${error.message}` }];
  }
  const found: Found[] = [];
  const listed = new Set<NodeRecord>();
  for (const asset of assets) {
    const { kind, node, nodeId, deploymentId } = asset;
    const [record, common] = [
      ledger.nodes.get(node),
      { source: 'provider', node, id: asset.id, deploymentId } as const,
    ];
    const what = `the ${kind} ${asset.id}, tagged for ${node},`;
    if (record?.id === nodeId && (await fleet.provider(record)).holds?.(record, asset)) {
      if (kind === 'machine') listed.add(record);
    } else if (deploymentId === id)
      found.push({ ...common, message: `${what} is not in the ledger`, remove: asset.discard });
    else {
      const whose = ledger.live ? 'another deployment of this name' : 'a deployment whose ledger is not here';
      found.push({ ...common, message: `${what} is of ${whose}, with the id ${deploymentId}` });
    }
  }
  for (const record of ledger.nodes.values()) {
    const { name: node } = record.spec;
    if (record.spec.isOwned && record.state === 'up' && !listed.has(record))
      found.push({ source: 'provider', node, message: `the cloud lists no machine with the tags of ${node}` });
  }
  return found;
}
