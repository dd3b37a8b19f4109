// What `muster agent` shows, and what it asks of the engine.

import type { AgentOptions, AgentStatus, AgentVerb } from '../../lib/fleet.js';
import { MusterError } from '../base/errors.ts';
import { brokerOf, CONTROLLER, type Plan, proxyOf } from '../plan/model.ts';
import { agentStateOf, OPENINGS } from '../planner/agent-states.ts';
import { planSteps } from '../planner/index.ts';
import { hasNewBroker } from '../planner/nodes.ts';
import { agentOf, PLAIN_GOAL } from '../planner/observed.ts';
import { hasAgent } from '../planner/records.ts';
import type { Situation } from '../planner/steps.ts';
import { amending, standingPlan } from './intents.ts';
import type { Ledger } from './ledger.ts';
import { findNode, type Intent, type Survey } from './operation.ts';

export function agentsOf({ plan, records, observed }: Situation, isRunAlive: boolean): AgentStatus[] {
  const specs = new Map(plan.nodes.map((spec) => [spec.name, spec]));
  const shown = [...records.nodes].filter(([name, record]) => name !== CONTROLLER || hasAgent(record));
  return shown.map(([node, record]) => {
    const [seen, proxy] = [observed.nodes.get(node), proxyOf(record.spec)];
    const [agent, { state, cause }] = [agentOf(seen), agentStateOf(record, seen, isRunAlive)];
    const { spec } = (proxy && records.nodes.get(proxy)) || record;
    const isAwaited = record.state === 'launching' && brokerOf(spec) !== undefined && !proxy;
    return {
      node,
      state: isAwaited ? 'creating' : state,
      since: state === record.agent?.state ? record.agent.since : null,
      install: (brokerOf(spec) || proxy ? record.spec : (specs.get(node) ?? spec)).install?.method ?? 'remote',
      transport: brokerOf(spec) ? 'amqp' : spec.provider === 'local' ? 'local' : 'ssh',
      pid: agent?.pid ?? null,
      version: agent?.version ?? null,
      outdated: agent !== undefined && (!agent.isCurrent || (seen?.state === 'up' && seen.hasOldCourier === true)),
      ...(proxy && { proxy }),
      ...(cause && { detail: cause }),
    };
  });
}

export interface AgentRequest extends Omit<AgentOptions, 'bundle'> {
  bundle?: Buffer;
  /** What the plan file says now. An upgrade takes its broker and its cluster store from that, and nothing else. */
  edited?: Plan;
}

export async function toTend(ledger: Ledger, verb: AgentVerb, names: string[], request: AgentRequest): Promise<Intent> {
  const { bundle, batchSize: batch, keepOld: keepsOld, rollback: isRollback, edited } = request;
  const invalid = (message: string) => new MusterError('invalid', message);
  if (!Object.hasOwn(OPENINGS, verb)) throw invalid(`an agent has no verb "${verb}"`);
  if (names.length === 0 && verb !== 'upgrade') throw invalid(`name the node whose agent is to ${verb}`);
  if (batch !== undefined && !(Number.isInteger(batch) && batch >= 1)) throw invalid('a batch is 1 agent or more');
  if (bundle && isRollback) throw invalid('a rollback takes no bundle');
  const plan = await standingPlan(ledger);
  const nodes = names.length > 0 ? new Set(names.map((name) => findNode(ledger, name).spec.name)) : undefined;
  const intent: Intent = { plan, goal: { agents: { verb, nodes, batch, keepsOld, isRollback } }, bundle };
  if (!edited) return intent;
  const specs = new Map(edited.nodes.map((spec) => [spec.name, spec]));
  const amended: Plan = {
    ...plan,
    store: plan.store.kind === 'existing' && edited.store.kind === 'existing' ? edited.store : plan.store,
    nodes: plan.nodes.map((spec) => {
      const now = specs.get(spec.name);
      return now && hasNewBroker(now, spec) ? { ...spec, install: now.install } : spec;
    }),
  };
  if (JSON.stringify(amended) === JSON.stringify(plan)) return intent;
  const secrets = [...new Set([...plan.secrets, ...edited.secrets])];
  const isNewStore = JSON.stringify(amended.store) !== JSON.stringify(plan.store);
  return {
    ...intent,
    ...(await amending(ledger, { ...amended, secrets })),
    check: isNewStore ? checkStore : undefined,
  };
}

/** An address that leads nowhere, or to an etcd that lacks the deployment's keys, is given to no agent. */
function checkStore({ situation }: Survey): void {
  const sets = [...situation.observed.sets].filter(([service]) => situation.records.sets.get(service)?.isLed);
  const [error] = [
    ...planSteps({ ...situation, goal: PLAIN_GOAL }).flatMap(({ work }) => (work.kind === 'blocked' ? work.error : [])),
    ...sets.flatMap(([, { error }]) => error ?? []),
  ];
  if (error) throw new MusterError('refused', `the new cluster_store will not do: ${error.message}`);
}
