import { formatDuration, timestamp } from '../base/clock.ts';
import { isTransient, MusterError, messageOf } from '../base/errors.ts';
import { retry } from '../base/retry.ts';
import type { NodeSpec } from '../plan/model.ts';
import type { NodeRecord } from '../planner/records.ts';
import { hostOf, nodeOf, type StepContext } from './context.ts';

const NEW_MACHINE_PATIENCE_MS = 120_000;
/** A machine that has been up is not booting, so a short silence is all that is waited out. */
const KNOWN_MACHINE_PATIENCE_MS = 10_000;

async function patiently<T>(context: StepContext, timeoutMs: number, attempt: () => Promise<T>): Promise<T> {
  const onRetry = (error: unknown) => context.progress(`waiting: ${messageOf(error)}`);
  const options = { clock: context.world.clock, signal: context.signal, timeoutMs, when: isTransient, onRetry };
  return retry(attempt, options).catch((error) => {
    if (!isTransient(error)) throw error;
    throw new MusterError('failed', `no answer in ${formatDuration(timeoutMs)}: ${messageOf(error)}`);
  });
}

function withWayOut(name: string): (error: unknown) => never {
  return (error) => {
    if (!(error instanceof MusterError) || error.code !== 'failed') throw error;
    const wayOut = `If it is lost for good, --abandon ${name} lets destroy, replace or a removal forget it uncleaned.`;
    throw new MusterError('failed', error.message, error.hint ? `${error.hint}\n${wayOut}` : wayOut);
  };
}

export async function launch(context: StepContext, spec: NodeSpec): Promise<void> {
  const { world, ledger, journal, fleet, signal, progress } = context;
  const save = (node: NodeRecord) => journal.commit(journal.set('nodes', spec.name, node), journal.machine(node));
  const recorded = ledger.nodes.get(spec.name);
  const launched = timestamp(world.clock);
  // The id is on disk before the provider hears of it. After a crash, the provider is asked about the same id.
  let node: NodeRecord = recorded ?? {
    id: world.newId(),
    spec,
    state: 'launching',
    handle: {},
    hasAgent: false,
    launched,
  };
  if (!recorded) await save(node);
  node = { ...node, spec: { ...spec, machine: node.spec.machine } };

  const provider = await fleet.provider(node);
  const remember = async (handle: NodeRecord['handle']) => {
    node = { ...node, handle: { ...node.handle, ...handle } };
    await save(node);
  };
  const warn = (message: string) => context.emit({ type: 'warning', message });
  const attempt = () => provider.launch(node, { signal, remember, warn, progress, nodes: ledger.nodes.values() });
  const { host, address, root } = await patiently(context, spec.patienceMs ?? NEW_MACHINE_PATIENCE_MS, attempt);
  fleet.adopt(node, host);
  await save({ ...node, state: 'up', address, root });
  const { nodes } = context.observer.observed;
  const seen = nodes.get(spec.name);
  nodes.set(spec.name, seen?.state === 'up' ? { ...seen, hasMoved: false } : { state: 'up' });
}

export async function reach(context: StepContext, node: NodeRecord): Promise<void> {
  const { name } = node.spec;
  const spec = context.plan.nodes.find((each) => each.name === name);
  await patiently(context, KNOWN_MACHINE_PATIENCE_MS, async () => {
    const seen = await context.observer.observe(node, spec);
    if (seen.state === 'unreachable') throw seen.error;
  }).catch(withWayOut(name));
}

export async function destroy(context: StepContext, node: NodeRecord, isAbandoned: boolean): Promise<void> {
  const { journal, fleet, signal } = context;
  const { name } = node.spec;
  if (isAbandoned) {
    context.emit({
      type: 'warning',
      message: `${name} was not cleaned up: whatever ran on that machine may still run`,
    });
  } else {
    await journal.commit(journal.set('nodes', name, { ...node, state: 'destroying' }));
    const provider = await fleet.provider(node);
    const attempt = () => provider.destroy(node, () => fleet.connect(node), signal);
    await patiently(context, KNOWN_MACHINE_PATIENCE_MS, attempt).catch(withWayOut(name));
  }
  await journal.commit(
    journal.set('nodes', name, undefined),
    journal.machine(node, isAbandoned ? 'abandoned' : 'destroyed'),
  );
  context.observer.observed.nodes.delete(name);
}

export async function installAgent(context: StepContext, name: string): Promise<void> {
  const { journal, signal } = context;
  const node = nodeOf(context, name);
  if (!node.hasAgent) await journal.commit(journal.set('nodes', name, { ...node, hasAgent: true }));
  const host = await hostOf(context, name);
  const warning = await host.installAgent(signal);
  if (warning) context.emit({ type: 'warning', message: warning });
  context.observer.sawAgent(name, await host.agent(signal));
}

export async function removeAgent(context: StepContext, node: NodeRecord): Promise<void> {
  const { name } = node.spec;
  await (await hostOf(context, name)).removeAgent(context.signal);
  await context.journal.commit(context.journal.set('nodes', name, { ...node, hasAgent: false }));
  context.observer.observed.nodes.set(name, { state: 'up' });
}
