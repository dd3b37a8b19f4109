// Where the ledger disagrees with what machines, agents and stores say.

import type { Finding } from '../../lib/fleet.js';
import { isPeerGroup, isReplicaSet } from '../plan/model.ts';
import { agentStateOf } from './agent-states.ts';
import { fatesOf, isOutdated } from './nodes.ts';
import { agentOf } from './observed.ts';
import { memberKey, usesAgent } from './records.ts';
import { hasQuorum, seatOf } from './seats.ts';
import type { Situation } from './steps.ts';

export type Discrepancy = Omit<Finding, 'orphan' | 'removed'> & {
  /** For an orphan on a node: what its agent has of it. */
  stray?: 'process' | 'part';
};

export const discrepanciesIn = (situation: Situation): Discrepancy[] =>
  [ofNodes, ofMembers, ofAgents, ofSets, ofGroups].flatMap((find) => [...find(situation)]);

function* ofNodes(situation: Situation): Iterable<Discrepancy> {
  for (const fate of fatesOf(situation).values()) {
    const { name: node, spec, record, seen } = fate;
    const found = (source: Finding['source'], message: string) => ({ source, node, message: `${node} ${message}` });
    if (!record) yield found('ledger', 'is in the applied plan, and has no machine');
    else if (!spec) yield found('ledger', 'has a machine, and is not in the applied plan');
    if (record && record.state !== 'up') yield found('ledger', `was left ${record.state}`);
    if (seen?.state === 'gone') yield found('provider', 'is in the ledger, and its machine is gone');
    if (seen?.state === 'unreachable') yield found('provider', `cannot be checked: ${seen.error.message}`);
    if (isOutdated(fate)) yield found('ledger', 'is another machine than the applied plan names');
  }
}

function* ofMembers({ plan, records }: Situation): Iterable<Discrepancy> {
  const planned = new Set(plan.services.flatMap(({ name, nodes }) => nodes.map((node) => memberKey(name, node))));
  for (const { name: service, nodes } of plan.services) {
    for (const node of nodes.filter((each) => !records.members.has(memberKey(service, each))))
      yield { source: 'ledger', service, node, message: `${service} is planned on ${node}, and has no member there` };
  }
  for (const [key, { service, node }] of records.members) {
    if (!planned.has(key))
      yield {
        source: 'ledger',
        service,
        node,
        message: `${service} has a member on ${node}, and is not planned there`,
      };
  }
}

function* ofAgents({ records, observed }: Situation): Iterable<Discrepancy> {
  for (const [node, seen] of observed.nodes) {
    const found = (message: string, more?: Partial<Discrepancy>): Discrepancy => {
      return { source: 'agent', node, message: `the agent on ${node} ${message}`, ...more };
    };
    const isUsed = [...records.members.values()].some((member) => member.node === node && usesAgent(member));
    const { state, cause } = agentStateOf(records.nodes.get(node), seen);
    if (seen.state === 'up' && (typeof seen.agent === 'string' || cause || (state === 'deleted' && isUsed)))
      yield found(`is ${state}${cause ? `: ${cause}` : ''}`);
    const agent = agentOf(seen);
    if (!agent) continue;
    if (!agent.isCurrent) yield found('is of another version of Muster');
    const memberOf = (service: string) => records.members.get(memberKey(service, node));
    for (const service of agent.processes.keys()) {
      if (!memberOf(service)?.isSupervised)
        yield found(`runs ${service}, which the ledger does not have there`, { service, stray: 'process' });
    }
    for (const service of agent.peers.keys()) {
      if (!memberOf(service)?.isAttached)
        yield found(`takes part in ${service}, which the ledger does not have there`, { service, stray: 'part' });
    }
    for (const { service, isSupervised, isAttached, ...member } of records.members.values()) {
      const isMissing = (isSupervised && !agent.processes.has(service)) || (isAttached && !agent.peers.has(service));
      if (member.node === node && member.phase === 'serving' && isMissing)
        yield found(`knows nothing of ${service}, which the ledger has there`, { service });
    }
  }
}

function* ofSets({ records, observed }: Situation): Iterable<Discrepancy> {
  for (const [service, { view, error }] of observed.sets) {
    const found = (message: string, more?: Partial<Discrepancy>): Discrepancy => ({
      source: 'store',
      service,
      message,
      ...more,
    });
    if (!hasQuorum(view)) {
      yield found(`the members of ${service} cannot be checked: ${error?.message ?? 'it has no leader'}`);
      continue;
    }
    const members = [...records.members.values()].filter(
      (each) => each.service === service && isReplicaSet(each.setup),
    );
    const seats = new Set(members.map((member) => seatOf(records, view, member)));
    for (const { node } of members.filter((member) => !seatOf(records, view, member)))
      yield found(`${service} does not count ${node} as a member, and the ledger does`, { node });
    for (const { id, name, url } of view.seats.filter((seat) => !seats.has(seat)))
      yield found(`${service} has the member ${url || name}, and the ledger does not`, { id });
  }
}

function* ofGroups({ records, observed }: Situation): Iterable<Discrepancy> {
  for (const [service, { roster, error }] of observed.groups) {
    const found = (message: string, more?: Partial<Discrepancy>): Discrepancy => ({
      source: 'store',
      service,
      message,
      ...more,
    });
    if (error) yield found(`the members of ${service} cannot be checked: ${error.message}`);
    if (error) continue;
    const members = [...records.members.values()].filter((each) => each.service === service && isPeerGroup(each.setup));
    const seats = [...(roster?.seats ?? []), ...(roster?.queued ?? [])];
    for (const { node } of members.filter(({ id }) => !seats.some((seat) => seat.id === id)))
      yield found(`${service} does not count ${node} as a member, and the ledger does`, { node });
    for (const { id, record } of seats.filter((seat) => !members.some((member) => member.id === seat.id)))
      yield found(`${service} has the member ${record.node} at ${record.address}, and the ledger does not`, { id });
  }
}
