import { groupBy } from '../base/group.ts';
import { CONTROLLER, hasProcess, type NodeSpec } from '../plan/model.ts';
import { agentOf, type NodeObservation } from './observed.ts';
import { type NodeRecord, usesAgent } from './records.ts';
import { gate, makeStep, type Situation, type Step, stepId } from './steps.ts';

/** What is to become of a node. */
export interface Fate {
  name: string;
  /** Absent if the plan does not have it. */
  spec?: NodeSpec;
  record?: NodeRecord;
  seen?: NodeObservation;
  /** Why the recorded machine goes, if it does. */
  ending?: string;
  /** Nothing can be done on the recorded machine: it is gone, or given up. */
  isLost: boolean;
  /** The recorded machine is up and stays, with the address that it has. */
  isSettled: boolean;
}

const same = (a: unknown, b: unknown): boolean => JSON.stringify(a) === JSON.stringify(b);

const isSameMachine = (a: NodeSpec, b: NodeSpec): boolean => a.provider === b.provider && same(a.machine, b.machine);

export const isSameAccess = (a: NodeSpec, b: NodeSpec): boolean => same(a.access, b.access);

const hasMoved = (seen: NodeObservation | undefined): boolean => seen?.state === 'up' && seen.hasMoved === true;

/** The plan asks for another machine than the one that runs. Only `replace` acts on that. */
export function isOutdated({ spec, record, seen }: Pick<Fate, 'spec' | 'record' | 'seen'>): boolean {
  if (!spec || record?.state !== 'up') return false;
  return !isSameMachine(spec, record.spec) || (!isSameAccess(spec, record.spec) && !hasMoved(seen));
}

export function fatesOf(situation: Situation): Map<string, Fate> {
  const { plan, records, observed, goal } = situation;
  const specs = new Map(plan.nodes.map((spec) => [spec.name, spec]));
  const fates = new Map<string, Fate>();
  for (const name of new Set([...specs.keys(), ...records.nodes.keys()])) {
    const [spec, record, seen] = [specs.get(name), records.nodes.get(name), observed.nodes.get(name)];
    const ending = record && endingOf(record, spec, seen, situation);
    const isGivenUp =
      record !== undefined &&
      seen?.state === 'unreachable' &&
      (goal.abandon.has(record.id) || (goal.replace.has(record.id) && seen.error.kind === 'impostor'));
    const isLost = ending !== undefined && (seen?.state === 'gone' || isGivenUp);
    const isSettled = record?.state === 'up' && !ending && !hasMoved(seen);
    fates.set(name, { name, spec, record, seen, ending, isLost, isSettled });
  }
  return fates;
}

function endingOf(record: NodeRecord, spec: NodeSpec | undefined, seen: Fate['seen'], { goal }: Situation) {
  if (record.state === 'destroying') return 'an earlier run began to destroy it';
  if (seen?.state === 'gone') return 'the machine is gone';
  if (!spec) return goal.isTeardown ? 'teardown' : 'not in the plan';
  if (goal.replace.has(record.id)) return 'to be replaced';
  const isSame = isSameMachine(spec, record.spec) && isSameAccess(spec, record.spec);
  return record.state === 'launching' && !isSame ? 'the plan changed before it came up' : undefined;
}

/** The steps that bring machines and their agents up and down. */
export function nodeSteps({ plan, records, goal }: Situation, fates: Map<string, Fate>): Step[] {
  const hosted = groupBy(records.members.values(), ({ node }) => node);
  const planned = new Set(
    plan.services.flatMap((service) => (hasProcess(service) || service.peering ? service.nodes : [])),
  );
  const steps: Step[] = [];
  for (const fate of fates.values()) {
    const { name: node, spec, record, seen, ending, isLost } = fate;
    const members = hosted.get(node) ?? [];
    // While nobody can vouch for a member, its service is one short, and no other member may be taken out.
    const weakened = members.map(({ service }) => gate.weakened(service));
    if (record?.state === 'up' && seen?.state === 'unreachable' && !isLost) {
      const holds = [gate.machine(node), ...(ending ? [] : weakened)];
      const work = { kind: 'reach', node: record } as const;
      steps.push(makeStep({ id: stepId.reach(node), action: 'reach', node, detail: seen.error.message, work, holds }));
    }
    if (record && ending) steps.push(destroyStep(fate, record, ending, goal.abandon.has(record.id)));
    if (spec && !fate.isSettled) steps.push(launchStep(fate, spec));

    // An ending machine needs its agent only to stop its members; its successor is planned once it is gone.
    const isAgentNeeded = (members.some(usesAgent) && !isLost) || (planned.has(node) && !ending);
    const agent = agentOf(seen);
    if (isAgentNeeded && seen?.state !== 'unreachable' && !(agent && (agent.isCurrent || ending))) {
      steps.push(agentStep(fate, agent !== undefined, weakened));
    } else if (record?.hasAgent && !ending && !planned.has(node)) {
      const after = [gate.machine(node), gate.occupied(node)];
      const work = { kind: 'remove-agent', node: record } as const;
      const detail = 'nothing on it needs one';
      steps.push(makeStep({ id: `un${stepId.agent(node)}`, action: 'remove agent', node, detail, work, after }));
    }
  }
  return steps;
}

function launchStep({ name: node, record, ending }: Fate, spec: NodeSpec): Step {
  const isMove = record?.state === 'up' && !ending;
  const where =
    node === CONTROLLER ? 'a working folder on this machine' : `${spec.provider} ${spec.place ?? 'machine'}`;
  return makeStep({
    id: stepId.launch(node),
    action: isMove ? 'update' : 'launch',
    node,
    detail: isMove ? `the same machine, reached as ${where}` : where,
    work: { kind: 'launch', spec },
    // Work on a predecessor comes first, so it must not wait for this.
    holds: ending ? [] : [gate.machine(node)],
    after: [stepId.destroy(node), ...(spec.place && !isMove ? [gate.place(spec.place)] : [])],
  });
}

function destroyStep({ name: node, seen, isLost }: Fate, record: NodeRecord, why: string, mayAbandon: boolean): Step {
  const isGivenUp = (isLost && seen?.state !== 'gone') || (mayAbandon && record.state !== 'up');
  // A cloud can end a machine that does not answer. Only one that it has failed to end is forgotten while it may run.
  const isAbandoned = isGivenUp && (!record.spec.isOwned || record.state === 'destroying');
  return makeStep({
    id: stepId.destroy(node),
    action: isAbandoned ? 'abandon' : 'destroy',
    node,
    detail: why,
    destructive: record.state === 'up' && seen?.state !== 'gone',
    work: { kind: 'destroy', node: record, isAbandoned },
    holds: record.spec.place ? [gate.place(record.spec.place)] : [],
    after: [gate.machine(node), gate.occupied(node)],
  });
}

function agentStep({ name: node, record, ending, seen }: Fate, isRunning: boolean, weakened: string[]): Step {
  const why =
    seen?.state === 'up' && seen.agent === 'nonresponsive'
      ? 'it does not answer, and is replaced'
      : 'it is not running';
  const [action, detail] = record?.hasAgent
    ? ['start agent', isRunning ? 'it is outdated; its members go on running' : why]
    : ['install agent', 'it supervises what runs there'];
  return makeStep({
    id: stepId.agent(node),
    action,
    node,
    detail,
    work: { kind: 'install-agent', node },
    holds: [gate.agent(node), ...(ending ? [gate.occupied(node)] : weakened)],
    after: [gate.machine(node)],
  });
}
