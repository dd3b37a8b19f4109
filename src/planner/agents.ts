// The steps that install, upgrade and remove agents: those that a plan needs, and those that `muster agent` asks for.

import { MusterError } from '../base/errors.ts';
import { groupBy } from '../base/group.ts';
import { brokerOf, hasProcess, type Plan, proxyOf, SLOW_CHANGE_MS } from '../plan/model.ts';
import { agentStateOf, mayFollow, OPENINGS, silenceOf, verbsFrom } from './agent-states.ts';
import { RENEWAL_SHARE } from './credentials.ts';
import { type Fate, hasNewBroker } from './nodes.ts';
import { type AgentOrder, agentOf } from './observed.ts';
import { hasAgent, type NodeRecord, usesAgent } from './records.ts';
import { type AgentWork, gate, makeStep, type Situation, type Step, stepId } from './steps.ts';

/** Unless the user says, a batch is this share of the agents. */
const BATCH_SHARE = 1 / 4;
const CANARY = 'agents:canary';
const BATCH = 'agents:batch';

const step = (node: string, verb: AgentWork['verb'], action: string, detail: string, more: Partial<Step>) =>
  makeStep({ id: stepId.agent(node), action, node, detail, work: { kind: 'agent', node, verb }, ...more });

/** The node whose agent does the work. A recorded machine keeps the proxy that it was launched with. */
const proxyFor = ({ record, spec }: Fate) => proxyOf((record ?? { spec }).spec);

export function agentSteps(situation: Situation, fates: Map<string, Fate>): Step[] {
  const { plan, records } = situation;
  const hosted = groupBy(records.members.values(), ({ node }) => node);
  const lodgers = groupBy(fates.values(), proxyFor);
  const planned = new Set([
    ...plan.services.flatMap((service) => (hasProcess(service) || service.peering ? service.nodes : [])),
    ...[...fates.values()].flatMap(({ name, spec, record }) => (spec && brokerOf(record?.spec ?? spec) ? name : [])),
  ]);
  // An ending machine needs its agent only to stop its members; its successor is planned once it is gone.
  const needsOne = ({ name, isLost, ending }: Fate) =>
    (hosted.get(name)?.some(usesAgent) && !isLost) || (planned.has(name) && !ending);
  const [steps, upgrades]: [Step[], Step[]] = [[], []];
  for (const fate of fates.values()) {
    const { name: node, record, seen, ending } = fate;
    const users = [fate, ...(lodgers.get(node) ?? [])];
    const [isNeeded, agent] = [users.some(needsOne), agentOf(seen)];
    // While nobody can vouch for a member, its service is one short, and no other member may be taken out.
    const weakened = (hosted.get(node) ?? []).map(({ service }) => gate.weakened(service));
    const outdated = isNeeded && agent && !ending && !situation.goal.isUnattended ? whyOutdated(fate) : undefined;
    const isInOrder = agent && (ending || record?.agent?.state === 'started');
    if (outdated) upgrades.push(upgradeStep(fate, `${outdated}; its members go on running`, lodgers, weakened));
    else if (isNeeded && seen?.state !== 'unreachable' && !isInOrder)
      steps.push(installStep(fate, ending ? [gate.occupied(node)] : weakened));
    else if (hasAgent(record) && !ending && !users.some(({ name }) => planned.has(name))) {
      const after = [gate.machine(node), ...users.map(({ name }) => gate.occupied(name))];
      const id = `un${stepId.agent(node)}`;
      steps.push(step(node, 'remove', 'remove agent', 'nothing on it needs one', { id, after }));
    }
    const isComing = steps.at(-1)?.id === stepId.agent(node);
    if (isNeeded && !ending && !proxyFor(fate) && (agent || isComing)) steps.push(...exposeSteps(situation, fate));
  }
  return [...steps, ...inBatches(situation, upgrades)];
}

function exposeSteps({ plan, observed }: Situation, { name: node, record, seen }: Fate): Step[] {
  const [agent, port] = [agentOf(seen), plan.metricsPort];
  const isDue = agent
    ? JSON.stringify(agent.exposure) !== JSON.stringify(exposureOf(plan, record))
    : port !== undefined;
  if (!isDue || observed.unexposed.has(node)) return [];
  const fields = { id: `expose ${node}`, action: 'configure agent', node, tentative: !agent };
  const detail = port === undefined ? 'no metrics' : `its metrics, on port ${port}`;
  return [
    makeStep({ ...fields, detail, work: { kind: 'expose', node }, after: [gate.machine(node), gate.agent(node)] }),
  ];
}

export function exposureOf(plan: Plan, record: NodeRecord | undefined) {
  const { name: deployment, metricsPort: port, slowChangeMs = SLOW_CHANGE_MS, certificateLifetimeMs } = plan;
  if (port === undefined || !record?.address) return undefined;
  const renewalMs = Math.round((1 - RENEWAL_SHARE) * certificateLifetimeMs);
  return { deployment, node: record.spec.name, address: record.address, port, slowChangeMs, renewalMs };
}

function whyOutdated({ spec, record, seen }: Fate): string | undefined {
  if (!agentOf(seen)?.isCurrent) return 'it is outdated';
  if (spec && record && hasNewBroker(spec, record.spec)) return 'the broker has changed';
  return seen?.state === 'up' && seen.hasOldCourier ? 'its courier is outdated' : undefined;
}

function installStep(fate: Fate, holds: string[]): Step {
  const { name: node, record, seen } = fate;
  const [proxy, { state, cause }] = [proxyFor(fate), agentStateOf(record, seen)];
  const order = { holds: [gate.agent(node), ...holds], after: [gate.machine(node)] };
  if (proxy) {
    order.after.push(stepId.agent(proxy));
    return step(node, 'install', 'use agent', `that of ${proxy}`, order);
  }
  if (!hasAgent(record)) return step(node, 'install', 'install agent', 'it supervises what runs there', order);
  const why = agentOf(seen) ? `it runs, and is on record as ${record?.agent?.state}` : silenceOf(seen);
  return step(node, 'install', 'start agent', state === 'failed' && cause ? `it has failed: ${cause}` : why, order);
}

function upgradeStep(fate: Fate, detail: string, lodgers: Map<string | undefined, Fate[]>, weakened: string[]): Step {
  const nodes = [fate, ...(lodgers.get(fate.name) ?? [])].map(({ name }) => name);
  // The end of a courier is the end of every program that runs through it.
  const cutOff = brokerOf(fate.record?.spec) ? nodes.map(gate.machine) : [];
  const holds = [...nodes.map(gate.agent), ...cutOff, ...weakened];
  return step(fate.name, 'upgrade', 'upgrade agent', detail, { holds, after: [stepId.launch(fate.name)] });
}

/** One goes first, and then a few at a time. After a failure, no other begins. */
function inBatches({ observed, goal }: Situation, upgrades: Step[]): Step[] {
  const { tended, failed } = observed;
  const size = goal.agents?.batch ?? Math.ceil((upgrades.length + tended.size) * BATCH_SHARE);
  const failures = upgrades.filter(({ id }) => failed.has(id));
  const leaders = failures.length > 0 ? failures : upgrades.slice(0, tended.size === 0 ? 1 : 0);
  const others = upgrades.filter((each) => !leaders.includes(each));
  for (const leader of leaders) leader.holds.push(CANARY);
  for (const [index, each] of others.entries()) {
    const batch = Math.floor(index / size);
    each.holds.push(`${BATCH} ${batch}`);
    each.after.push(CANARY, `${BATCH} ${batch - 1}`);
  }
  return upgrades;
}

const DETAILS = {
  create: 'its files',
  configure: 'how it is started',
  start: 'it adopts the members that run',
  stop: 'its members go on running, unsupervised',
  restart: 'its members go on running',
  upgrade: 'its members go on running',
  delete: 'its members go on running, unsupervised',
};

/** What `muster agent` asks for, and nothing else. */
export function orderedSteps(situation: Situation, fates: Map<string, Fate>, { verb, nodes }: AgentOrder): Step[] {
  const { observed } = situation;
  const lodgers = groupBy(fates.values(), proxyFor);
  const isRunning = (fate: Fate) =>
    !proxyFor(fate) && ['started', 'nonresponsive', 'failed'].includes(agentStateOf(fate.record, fate.seen).state);
  const chosen = [...fates.values()]
    .filter((fate) => !observed.tended.has(fate.name) && (nodes ? nodes.has(fate.name) : isRunning(fate)))
    // One that does not answer would fail as the canary, and hold all the others up.
    .sort((a, b) => Number(b.seen?.state === 'up') - Number(a.seen?.state === 'up'));
  const steps = chosen.map((fate) => {
    const { name } = fate;
    const made =
      verb === 'upgrade'
        ? upgradeStep(fate, DETAILS[verb], lodgers, [])
        : step(name, verb, `${verb} agent`, DETAILS[verb], { destructive: verb === 'delete' });
    return { ...made, refusal: refusalOf(fate, verb) };
  });
  return verb === 'upgrade' ? inBatches(situation, steps) : steps;
}

function refusalOf(fate: Fate, verb: AgentOrder['verb']): MusterError | undefined {
  const { name, spec, record, seen } = fate;
  const refused = (why: string, hint?: string) =>
    new MusterError('refused', `cannot ${verb} the agent on ${name}: ${why}`, hint);
  const [proxy, { state }] = [proxyFor(fate), agentStateOf(record, seen)];
  if (record?.state !== 'up') return refused(`the node is ${record?.state}`, '"muster apply" goes on from there.');
  if (proxy) return refused(`it has none of its own, and uses that of ${proxy}`);
  if (spec?.install?.method === 'none' && !hasAgent(record)) return refused('its pool has "install: none"');
  if (mayFollow(state, OPENINGS[verb])) return undefined;
  return refused(state === 'none' ? 'there is none' : `it is ${state}`, `From there: ${verbsFrom(state).join(', ')}.`);
}
