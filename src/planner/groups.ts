// The steps that move members into and out of peer groups. The members' agents run the protocol:
// these steps say who is to come or go, and wait.

import { MusterError } from '../base/errors.ts';
import { listSome } from '../base/suggest.ts';
import type { Roster } from '../membership/roster.ts';
import { isContrary, isSettled } from '../membership/steering.ts';
import { E } from '../membership/table.ts';
import { type ClusterStore, CONSENSUS, isPeerGroup, type Service } from '../plan/model.ts';
import { type Departures, isGroupLost } from './departures.ts';
import { type MemberRecord, memberKey, type Records } from './records.ts';
import { hasQuorum } from './seats.ts';
import { blocked, gate, makeStep, type RegroupWork, type Situation, type Step, stepId } from './steps.ts';

const nodesOf = (members: MemberRecord[]) => members.map(({ node }) => node);

/** In the order: the lost are marked failed, those whose place is needed leave, newcomers join, and the other leavers leave. */
export function groupSteps(situation: Situation, departures: Departures, service: Service): Step[] {
  const { name } = service;
  if (!isPeerGroup(service)) return [];
  const seen = situation.observed.groups.get(name);
  const adoptees = departures.adopteesOf(name);
  const error = seen?.error ?? (adoptees ? undefined : lostGroup(situation.records, name, seen?.roster));
  if (error) {
    const step = blocked(stepId.join(name), name, error, [gate.quorum(CONSENSUS)]);
    // The group is looked at again once the store is back, and this step is then planned anew.
    const isAwaited =
      seen?.error && situation.records.sets.has(CONSENSUS) && !hasQuorum(situation.observed.sets.get(CONSENSUS)?.view);
    return [
      isAwaited ? { ...step, action: 'settle', detail: '(once the cluster store is back)', tentative: true } : step,
    ];
  }

  const leavers = departures.of(name);
  const seated = leavers.filter(({ member }) => departures.standingOf(member) === 'seated');
  // The whole group is being given up. Whoever is left would only be made to move data about.
  if (seated.some(({ isEarly, hasHeir, isLost }) => !isEarly && !hasHeir && !isLost)) return [];
  const handing = (isEarly: boolean) =>
    seated.flatMap((leaver) => (leaver.hasHeir && leaver.isEarly === isEarly ? leaver.member : []));
  const [early, late] = [handing(true), handing(false)];
  const isAdopted = (node: string) => adoptees?.has(node) && !leavers.some(({ member }) => member.node === node);
  const staying = new Map(service.nodes.map((node) => [node, departures.stayerOn(name, node)]));
  const joiners = [...staying].flatMap(([node, member]) =>
    (member && departures.standingOf(member) === 'seated') || isAdopted(node) ? [] : node,
  );
  const wanted = new Set([...staying.values()].flatMap((member) => member?.id ?? []));
  const work = (more: Partial<RegroupWork>): RegroupWork => {
    return { kind: 'regroup', service, wanted, joiners: [], leavers: new Set(), ...more };
  };
  const leaving = (id: string, members: MemberRecord[], holds: string[], after: string[]) => {
    const detail = `${listSome(nodesOf(members))} (data moves to the others first)`;
    const leavers = new Set(members.map((member) => member.id));
    return makeStep({ id, action: 'leave', service: name, detail, work: work({ leavers }), holds, after });
  };

  const steps = adoptees ? [adoptStep(situation, departures, service, adoptees)] : [];
  const holds = [gate.service(name)];
  const afterMembers = [
    gate.members(name),
    gate.weakened(name),
    gate.leavingEarly(name),
    stepId.adopt(name),
    stepId.markFailed(name),
  ];
  const forgetting = leavers.flatMap(({ member, isLost }) => (isLost ? stepId.remove(name, member.node) : []));
  const reaching = (node: string) => [gate.machine(node), gate.agent(node)];
  const { lost, surviving } = fatesIn(seen?.roster, departures, name);
  // Any of these steps marks the lost. But a join waits for new machines, which may never come.
  const isMarkedApart = lost.length > 0 && joiners.length > 0 && early.length === 0;
  if (isMarkedApart) {
    const readying = surviving.flatMap((node) => [...reaching(node), stepId.member(name, node)]);
    const after = [...forgetting, ...readying, gate.quorum(CONSENSUS), stepId.adopt(name)];
    const fields = { action: 'mark failed', service: name, detail: listSome(lost), holds, after };
    steps.push(makeStep({ id: stepId.markFailed(name), ...fields, work: work({}) }));
  }
  if (early.length > 0) {
    // It cannot wait for the service's other steps, as some of those wait for the places that it frees.
    const present = nodesOf(departures.membersOf(name)).flatMap(reaching);
    steps.push(leaving(stepId.leaveEarly(name), early, holds, [...forgetting, ...present, stepId.adopt(name)]));
  }
  const why = reasonToSettle(seen?.roster, wanted, isMarkedApart ? [] : lost);
  if (joiners.length > 0 || why) {
    const action = joiners.length === 0 ? 'settle' : 'join';
    const detail = [listSome(joiners), why && `(${why})`].filter(Boolean).join(' ');
    const fields = { action, service: name, detail, holds, after: afterMembers };
    steps.push(makeStep({ id: stepId.join(name), ...fields, work: work({ joiners }) }));
  }
  if (late.length > 0) steps.push(leaving(stepId.leave(name), late, holds, [...afterMembers, stepId.join(name)]));
  return steps;
}

function adoptStep({ records }: Situation, departures: Departures, service: Service, adoptees: ReadonlySet<string>) {
  const { name } = service;
  const members = new Map([...adoptees].map((node) => [node, records.members.get(memberKey(name, node))]));
  const nodes = [...members].flatMap(([node, member]) => (member && departures.hasDeparted(member) ? [] : node));
  return makeStep({
    id: stepId.adopt(name),
    action: 'adopt',
    service: name,
    detail: `${listSome(nodes)} (as a cluster already)`,
    work: { kind: 'adopt', service, nodes },
    holds: [gate.service(name)],
    after: [gate.quorum(CONSENSUS), ...([...members.values()].includes(undefined) ? [gate.members(name)] : [])],
  });
}

/** An empty store never means a new cluster: its members would join as strangers, with their data unaccounted for. */
export function lostGroup(records: Records, name: string, roster: Roster | undefined): MusterError | undefined {
  if (!isGroupLost(records, name, roster)) return undefined;
  const hint = `Restore it or, if no change was under way, record the members anew: muster apply --adopt ${name}`;
  return new MusterError('refused', `the cluster store has lost the group "${name}"`, hint);
}

/** The nodes of the members that the group still counts on. */
function fatesIn(roster: Roster | undefined, departures: Departures, name: string) {
  const reachable = new Set(departures.membersOf(name).map(({ id }) => id));
  for (const { member, isLost } of departures.of(name)) if (isLost) reachable.delete(member.id);
  const nodes = (isReachable: boolean) =>
    roster?.seats.flatMap(({ id, state, record }) =>
      state !== E && reachable.has(id) === isReachable ? record.node : [],
    ) ?? [];
  return { lost: nodes(false), surviving: nodes(true) };
}

function reasonToSettle(roster: Roster | undefined, wanted: ReadonlySet<string>, lost: string[]) {
  if (!roster) return undefined;
  if (isContrary(roster, wanted)) return 'the change under way is reverted';
  if (lost.length > 0) return `to be marked failed: ${listSome(lost)}`;
  if (isSettled(roster, wanted)) return undefined;
  return roster.state === 'stable' ? 'a hook has yet to succeed' : `the group is at "${roster.state}"`;
}

const STORES: Record<ClusterStore['kind'], string> = {
  sqlite: 'a SQLite file',
  consensus: `the etcd of the "${CONSENSUS}" role`,
  existing: 'an existing etcd',
};

/** A group's records are not carried from one store to another. */
export function storeChange({ plan, records }: Pick<Situation, 'plan' | 'records'>): MusterError | undefined {
  for (const { service, setup } of records.members.values()) {
    const { peering, driver } = setup;
    const [user, store] = [peering?.group ?? service, peering?.store ?? driver?.led?.store];
    const isUsed = records.groups.get(user)?.isFounded || records.sets.has(user);
    if (!store || store === plan.store.kind || !isUsed) continue;
    const change = `from ${STORES[store]} to ${STORES[plan.store.kind]}`;
    const hint =
      'Put it back. To change it, first remove every service that uses it, or deploy anew under another name.';
    return new MusterError('refused', `the cluster store cannot change ${change} while "${user}" uses it`, hint);
  }
  return undefined;
}

/** Forgets the groups that the plan no longer has, once their members have let go of them. */
export function disbandSteps({ plan, records }: Situation): Step[] {
  const planned = new Set(plan.services.filter(isPeerGroup).map(({ name }) => name));
  const attached = [...records.members.values()].filter(({ setup }) => setup.peering);
  return [...records.groups.keys()]
    .filter((name) => !planned.has(name))
    .map((service) => {
      const members = attached.filter(({ setup }) => setup.peering?.group === service);
      const after = members.flatMap((each) => [
        stepId.remove(each.service, each.node),
        stepId.member(each.service, each.node),
      ]);
      after.push(gate.members(service), gate.quorum(CONSENSUS));
      const work = { kind: 'disband', service } as const;
      const detail = 'its keys leave the cluster store';
      return makeStep({ id: stepId.disband(service), action: 'disband', service, detail, work, after });
    });
}
