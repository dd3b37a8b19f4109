import { groupBy } from '../base/group.ts';
import { inOrderOfNeed, type Service } from '../plan/model.ts';
import type { Fate } from './nodes.ts';
import { type MemberRecord, memberKey } from './records.ts';
import { gate, makeStep, type Situation, type Step, stepId } from './steps.ts';

/**
 * The steps that remove members, dependants first.
 *
 * A leaver normally goes last, once its successors serve and its dependants have let go of it. Some
 * must go early, because something else waits for their place: one whose machine is being replaced,
 * and one of a service that has left the plan, whose port a newcomer on that node may want. Early
 * leavers wait only for each other, so the two orders cannot close a cycle.
 */
export function removalSteps(situation: Situation, fates: Map<string, Fate>): Step[] {
  const { plan, records, observed, goal } = situation;
  const planned = new Map(plan.services.map((service) => [service.name, service]));
  const wanted = new Set<string>();
  const growing = new Set<string>();
  for (const { name, nodes } of plan.services) {
    for (const node of nodes) {
      wanted.add(memberKey(name, node));
      if (!records.members.has(memberKey(name, node))) growing.add(node);
    }
  }
  const isLeaving = ({ service, node, phase }: MemberRecord) =>
    !wanted.has(memberKey(service, node)) || phase === 'removing' || fates.get(node)?.ending;
  const leavers = groupBy([...records.members.values()].filter(isLeaving), ({ service }) => service);
  if (leavers.size === 0) return [];

  const wantedPlaces = new Set(
    [...fates.values()].flatMap(({ spec, isSettled }) => (isSettled ? [] : (spec?.place ?? []))),
  );
  const mustGoEarly = (member: MemberRecord) => {
    const { spec, record, ending, isLost } = fates.get(member.node) as Fate;
    if (isLost || member.phase === 'removing') return true;
    if (ending) return spec !== undefined || wantedPlaces.has(record?.spec.place ?? '');
    return !planned.has(member.service) && growing.has(member.node);
  };

  const steps: Step[] = [];
  const early = new Set<string>();
  for (const [service, { needs, dependants }] of relationsOf(situation)) {
    // What has left the plan goes before what it needs, even when that has to go early.
    const followsNeeds = !planned.has(service) && needs.some((need) => early.has(need));
    const afterEarly = dependants.map(gate.leavingEarly);
    const afterAll = [gate.service(service), ...dependants.flatMap((name) => [gate.service(name), gate.leaving(name)])];
    const stays = (node: string) => records.members.has(memberKey(service, node)) && !fates.get(node)?.ending;
    const isMissed = planned.has(service) || dependants.some((name) => planned.has(name));
    const isOut = isMissed && !planned.get(service)?.nodes.some(stays) && leavers.get(service)?.every(mustGoEarly);
    const outage = isOut
      ? `${service} will be out of service for a time: it has to go before its successor can start`
      : undefined;
    let turn = planned.has(service) ? [gate.weakened(service)] : [];
    for (const member of leavers.get(service) ?? []) {
      const fate = fates.get(member.node) as Fate;
      const step = removalStep(member, fate, planned.get(service));
      const isEarly = followsNeeds || mustGoEarly(member);
      const isStuck = [step.id, stepId.reach(fate.name), stepId.agent(fate.name)].some((id) => observed.failed.has(id));
      if (!(goal.isTeardown && isStuck))
        step.holds.push(gate.leaving(service), ...(isEarly ? [gate.leavingEarly(service)] : []));
      if (isEarly) {
        if (!planned.has(service) && !fate.isLost) early.add(service);
        step.holds.push(gate.crowded(member.node));
        if (!fate.isLost) step.after.push(...afterEarly);
      } else {
        step.after.push(...afterAll, ...turn);
        // A service that stays loses one member at a time.
        if (planned.has(service)) turn = [step.id];
      }
      if (isEarly && step.destructive && !goal.isTeardown) step.warning = outage;
      steps.push(step);
    }
  }
  return steps;
}

/** Who needs whom, by the plan and by what members were set up with, each service after those that it needs. */
function relationsOf({ plan, records }: Situation): Map<string, { needs: string[]; dependants: string[] }> {
  const all = new Map(plan.services.map(({ name, needs }) => [name, new Set(needs)]));
  for (const { service, setup } of records.members.values()) {
    const needs = all.get(service) ?? new Set();
    for (const need of setup.needs) needs.add(need);
    all.set(service, needs);
  }
  const needsByService = new Map([...all].map(([name, needs]) => [name, [...needs]]));
  const relations = new Map<string, { needs: string[]; dependants: string[] }>();
  for (const name of inOrderOfNeed(needsByService)) {
    // Members that were set up by different plans can need each other. Only edges that agree with the order count.
    const needs = (needsByService.get(name) ?? []).filter((need) => relations.has(need));
    for (const need of needs) relations.get(need)?.dependants.push(name);
    relations.set(name, { needs, dependants: [] });
  }
  return relations;
}

function removalStep(member: MemberRecord, { isLost, ending }: Fate, planned: Service | undefined): Step {
  const { service, node, setup } = member;
  const why = ending ?? (planned ? 'no longer placed there' : 'not in the plan');
  const words = [setup.commands.terminate && 'terminate', member.isSupervised && 'stop'].filter(Boolean).join(', ');
  return makeStep({
    id: stepId.remove(service, node),
    action: 'remove',
    service,
    node,
    detail: `${isLost || !words ? '' : `${words} `}(${why})`,
    destructive: !isLost && member.phase !== 'removing',
    work: { kind: 'remove', member, isLost, isDatastore: setup.datastore || planned?.datastore === true },
    holds: [gate.occupied(node)],
    after: [gate.machine(node), ...(member.isSupervised ? [gate.agent(node)] : [])],
  });
}
