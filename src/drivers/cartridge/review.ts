// How a cluster differs from its plan. It is pure.

import type { Json } from '../../../lib/index.js';
import { listSome } from '../../base/suggest.ts';
import type { Layout, Review, ShardEdit } from '../../planner/layout.ts';
import type { Seat } from '../../planner/observed.ts';
import { type Aim, aimsOf } from './aims.ts';
import { movementIn } from './buckets.ts';
import { failoverChanges } from './failover.ts';
import { faultIn } from './faults.ts';
import { clusterOptions, STORAGE, setOptions } from './keys.ts';
import { appointeeOf, factsOf, groupOf } from './view.ts';

/** What `admin_edit_topology` takes. */
export type Topology = {
  replicasets?: Record<string, Json>[];
  servers?: { uuid: string; zone?: string; disabled?: boolean; expelled?: boolean }[];
};

export type Change =
  | { kind: 'topology'; edit: Topology }
  | { kind: 'priority'; set: string; order: string[] }
  | { kind: 'hand over'; heir: string }
  | { kind: 'failover'; params: Record<string, Json>; board?: { uri: string; password: string } }
  | { kind: 'bootstrap' };

const editOf = (phase: ShardEdit['phase'], detail: string, data: Change): ShardEdit => ({ phase, detail, data });

const isSilent = ({ position }: Seat) => position === undefined;

function marking(phase: ShardEdit['phase'], seats: Seat[], disabled: boolean): ShardEdit[] {
  const servers = seats.map(({ id }) => ({ uuid: id, disabled }));
  const detail = `${disabled ? 'disable' : 'enable'} ${listSome(seats.map(({ name }) => name))}`;
  return seats.length > 0 ? [editOf(phase, detail, { kind: 'topology', edit: { servers } })] : [];
}

export function review(layout: Layout): Review {
  const [aims, facts] = [aimsOf(layout), factsOf(layout.view)];
  const storages = facts?.sets.filter((set) => groupOf(set) !== undefined) ?? [];
  return {
    unit: 'bucket',
    weights: new Map(storages.map(({ uuid, weight = 0 }) => [uuid, weight])),
    fault: faultIn(layout, aims),
    edits: [
      ...disablings(layout),
      ...tuning(layout, aims),
      ...bootstrapping(layout, aims),
      ...failoverEdits(layout),
      ...aims.flatMap((aim) => [...retirement(aim), ...reordering(layout, aim)]),
    ],
    movement: movementIn(aims, facts),
  };
}

/**
 * Those who are down go first, and together, as each would hold up the edit for another. One that is disabled is
 * not told, and would go on taking writes, so a leader hands over before its turn.
 */
function disablings(layout: Layout): ShardEdit[] {
  const { sets, view } = layout;
  const due = sets.flatMap(({ plan, seats }) =>
    (setOptions(plan).disabled ?? []).flatMap((node) => seats.get(node) ?? []).filter(({ isVoter }) => isVoter),
  );
  const handovers = sets.flatMap(({ plan, shard, seats }) => {
    const heirs = [...(plan.priority ?? []), ...plan.nodes].flatMap((node) => seats.get(node) ?? []);
    // It need not be up: every follower links anew after the edit before this one.
    const heir = heirs.find((seat) => !isSilent(seat) && seat.isVoter && !due.includes(seat));
    if (!heir || !due.some(({ id }) => id === appointeeOf(shard?.id, factsOf(view)))) return [];
    return editOf('first', `${plan.name}: ${heir.name} takes the lead`, { kind: 'hand over', heir: heir.id });
  });
  const isPlanned = ({ holder = '', isVacated }: Seat) =>
    !isVacated && sets.some(({ plan }) => plan.nodes.includes(holder));
  const gone = view?.seats.filter((seat) => !seat.isUp && isSilent(seat) && seat.isVoter && !isPlanned(seat)) ?? [];
  const dead = due.length + enablings(layout).length > 0 ? new Set([...due.filter(isSilent), ...gone]) : [];
  const living = due.filter((seat) => !isSilent(seat));
  return [...marking('first', [...dead], true), ...enablings(layout), ...handovers, ...marking('first', living, true)];
}

const isSameSet = (a: string[], b: string[]) => new Set([...a, ...b]).size === a.length && a.length === b.length;

/** A new set gets all but its weight as it is made. A storage keeps that role until it is empty. */
function changesOf(aim: Aim): Record<string, Json> {
  const { name, placed, live, group, isRetiring, isBootstrapped, weight, liveWeight } = aim;
  const changes: Record<string, Json> = {};
  if (placed && live) {
    const { all_rw: isAllWritable = live.all_rw } = setOptions(placed.plan);
    const roles = isRetiring ? [...aim.roles, STORAGE] : aim.roles;
    if (name !== live.alias) changes.alias = name;
    if (!isSameSet(roles, live.roles)) changes.roles = roles;
    if (group !== undefined && groupOf(live) === undefined) changes.vshard_group = group;
    if (isAllWritable !== live.all_rw) changes.all_rw = isAllWritable;
  }
  if (group !== undefined && weight !== liveWeight && (isBootstrapped || !isRetiring)) changes.weight = weight;
  return changes;
}

/** It is one edit, so that a group's weights are never all 0 in between. */
function tuning({ sets, sharding, view }: Layout, aims: Aim[]): ShardEdit[] {
  const details: string[] = [];
  const edit: Required<Topology> = { replicasets: [], servers: [] };
  for (const aim of aims) {
    const changes = changesOf(aim);
    const told = Object.entries(changes).map(([key, value]) => `${key} ${[value].flat().join(' + ') || 'none'}`);
    if (told.length === 0) continue;
    details.push(`${aim.name}: ${told.join(', ')}`);
    edit.replicasets.push({ uuid: aim.live?.uuid ?? '', ...changes });
  }
  const zones = new Map(factsOf(view)?.sets.flatMap((set) => set.servers.map(({ uuid, zone }) => [uuid, zone])));
  for (const [node, { id: uuid }] of sets.flatMap(({ seats }) => [...seats])) {
    const zone = sharding.instances[node]?.zone;
    if (zone === undefined || zone === zones.get(uuid)) continue;
    details.push(`${node}: zone ${zone}`);
    edit.servers.push({ uuid, zone });
  }
  return details.length > 0 ? [editOf('tune', details.join('; '), { kind: 'topology', edit })] : [];
}

/** One that answers may be the leader that its set is waiting for. One that does not has to be started first. */
function enablings({ sets }: Layout): ShardEdit[] {
  const due = sets.flatMap(({ plan, seats }) =>
    [...seats].flatMap(([node, seat]) =>
      !seat.isVoter && setOptions(plan).disabled?.includes(node) === false ? seat : [],
    ),
  );
  const [silent, answering] = [due.filter(isSilent), due.filter((seat) => !isSilent(seat))];
  return [...marking('first', answering, false), ...marking('tune', silent, false)];
}

function bootstrapping({ sharding }: Layout, aims: Aim[]): ShardEdit[] {
  const isDue = aims.some(({ weight, isBootstrapped }) => weight > 0 && !isBootstrapped);
  return isDue && clusterOptions(sharding).bootstrap_vshard
    ? [editOf('tune', 'bootstrap vshard', { kind: 'bootstrap' })]
    : [];
}

function failoverEdits({ sharding, view }: Layout): ShardEdit[] {
  const [{ failover }, facts] = [clusterOptions(sharding), factsOf(view)];
  const params = failoverChanges(failover, facts?.failover);
  // A map may have a password.
  const told = Object.entries(params).map(([key, value]) => (typeof value === 'object' ? key : `${key} ${value}`));
  if (told.length === 0) return [];
  // A state provider that is lost leaves sets with no leader, and this is what mends that.
  const isUrgent = facts?.failover.mode === 'stateful' && view?.shards?.sets.some(({ leader }) => !leader);
  const phase = isUrgent ? 'first' : 'tune';
  const board =
    failover?.mode === 'stateful' && failover.state_provider === 'stateboard' ? failover.stateboard_params : undefined;
  const detail = `failover: ${told.join(', ').replace('tarantool', 'stateboard').replace('tarantool_', 'stateboard_')}`;
  const edit = editOf(phase, detail, { kind: 'failover', params, ...(board && { board }) });
  // In the new mode the first in priority would lead at once, whatever writes it lacks.
  const displaced = (params.mode === undefined || params.mode === 'stateful' ? [] : (facts?.sets ?? [])).flatMap(
    ({ uuid, alias, servers }) => {
      const leader = appointeeOf(uuid, facts);
      return leader && leader !== servers[0]?.uuid ? { alias, set: { uuid, failover_priority: [leader] } } : [];
    },
  );
  if (displaced.length === 0) return [edit];
  const keeping = `${listSome(displaced.map(({ alias }) => alias))}: the leader is put first in priority`;
  return [editOf(phase, keeping, { kind: 'topology', edit: { replicasets: displaced.map(({ set }) => set) } }), edit];
}

function retirement({ name, placed, live, roles, isRetiring }: Aim): ShardEdit[] {
  if (!placed || !live || !isRetiring) return [];
  const edit = { replicasets: [{ uuid: live.uuid, roles }] };
  return [editOf('last', `${name}: drop the role ${STORAGE}`, { kind: 'topology', edit })];
}

/** Without a state provider the first in priority leads, so that is where the plan's `leader` goes. */
function reordering({ view, sharding }: Layout, { name, placed, live }: Aim): ShardEdit[] {
  if (!placed || !live) return [];
  const { plan, shard, seats } = placed;
  // Only a switchover may choose among members that may lack writes.
  if (!appointeeOf(live.uuid, factsOf(view)) && (shard?.load || shard?.hasOtherData)) return [];
  const isStateful = (clusterOptions(sharding).failover ?? factsOf(view)?.failover)?.mode === 'stateful';
  const isEnabled = (node: string) =>
    !(setOptions(plan).disabled?.includes(node) ?? seats.get(node)?.isVoter === false);
  const nodes = [...new Set([...(isStateful ? [] : [plan.leader ?? []].flat()), ...(plan.priority ?? [])])].filter(
    isEnabled,
  );
  const order = nodes.map((node) => seats.get(node)?.id);
  // A newcomer joins last.
  const coming = [...live.servers.map(({ uuid }) => uuid), undefined];
  if (order.every((uuid, place) => uuid === coming[place])) return [];
  const change = { kind: 'priority', set: live.uuid, order: order.flatMap((uuid) => uuid ?? []) } as const;
  return [editOf('last', `${name}: failover_priority ${nodes.join(', ')}`, change)];
}
