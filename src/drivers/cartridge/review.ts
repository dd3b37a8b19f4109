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
  | { kind: 'failover'; params: Record<string, Json> }
  | { kind: 'bootstrap' };

const editOf = (phase: ShardEdit['phase'], detail: string, data: Change): ShardEdit => ({ phase, detail, data });

const isSilent = ({ position }: Seat) => position === undefined;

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
      ...clusterEdits(layout, aims),
      ...aims.flatMap((aim) => [...retirement(aim), ...reordering(layout, aim)]),
    ],
    movement: movementIn(aims, facts),
  };
}

/**
 * Those who are down go first, and together, as each would hold up the edit for another. One that is disabled is
 * not told, and would go on taking writes, so a leader hands over before its turn.
 */
function disablings({ sets, view }: Layout): ShardEdit[] {
  const due = sets.flatMap(({ plan, seats }) =>
    (setOptions(plan).disabled ?? []).flatMap((node) => seats.get(node) ?? []).filter(({ isVoter }) => isVoter),
  );
  const disable = (seats: Seat[]): ShardEdit[] => {
    const servers = seats.map(({ id }) => ({ uuid: id, disabled: true }));
    const detail = `disable ${listSome(seats.map(({ name }) => name))}`;
    return seats.length > 0 ? [editOf('first', detail, { kind: 'topology', edit: { servers } })] : [];
  };
  const handovers = sets.flatMap(({ plan, shard, seats }) => {
    const heirs = [...(plan.priority ?? []), ...plan.nodes].flatMap((node) => seats.get(node) ?? []);
    const able = heirs.filter((seat) => !isSilent(seat) && seat.isVoter && !due.includes(seat));
    const heir = able.find(({ isUp }) => isUp) ?? able[0];
    if (!heir || !due.some(({ id }) => id === appointeeOf(shard?.id, factsOf(view)))) return [];
    return editOf('first', `${plan.name}: ${heir.name} takes the lead`, { kind: 'hand over', heir: heir.id });
  });
  const isPlanned = ({ holder = '', isVacated }: Seat) =>
    !isVacated && sets.some(({ plan }) => plan.nodes.includes(holder));
  const gone = view?.seats.filter((seat) => !seat.isUp && isSilent(seat) && seat.isVoter && !isPlanned(seat)) ?? [];
  const dead = due.length > 0 ? new Set([...due.filter(isSilent), ...gone]) : [];
  return [...disable([...dead]), ...handovers, ...disable(due.filter((seat) => !isSilent(seat)))];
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
  const [details, replicasets, servers] = [
    [] as string[],
    [] as Record<string, Json>[],
    [] as Topology['servers'] & {},
  ];
  for (const aim of aims) {
    const changes = changesOf(aim);
    const told = Object.entries(changes).map(([key, value]) => `${key} ${[value].flat().join(' + ') || 'none'}`);
    if (told.length === 0) continue;
    details.push(`${aim.name}: ${told.join(', ')}`);
    replicasets.push({ uuid: aim.live?.uuid ?? '', ...changes });
  }
  const zones = new Map(factsOf(view)?.sets.flatMap((set) => set.servers.map(({ uuid, zone }) => [uuid, zone])));
  for (const { plan, seats } of sets) {
    for (const [node, { id: uuid, isVoter }] of seats) {
      const zone = sharding.instances[node]?.zone;
      const isToEnable = !isVoter && setOptions(plan).disabled?.includes(node) === false;
      const isToPlace = zone !== undefined && zone !== zones.get(uuid);
      if (isToEnable) details.push(`enable ${node}`);
      if (isToPlace) details.push(`${node}: zone ${zone}`);
      if (isToEnable || isToPlace)
        servers.push({ uuid, ...(isToEnable && { disabled: false }), ...(isToPlace && { zone }) });
    }
  }
  return details.length > 0
    ? [editOf('tune', details.join('; '), { kind: 'topology', edit: { replicasets, servers } })]
    : [];
}

function clusterEdits({ sharding, view }: Layout, aims: Aim[]): ShardEdit[] {
  const { failover, bootstrap_vshard: isToBootstrap } = clusterOptions(sharding);
  const edits: ShardEdit[] = [];
  if (isToBootstrap && aims.some(({ weight, isBootstrapped }) => weight > 0 && !isBootstrapped))
    edits.push(editOf('tune', 'bootstrap vshard', { kind: 'bootstrap' }));
  const params = failoverChanges(failover, factsOf(view)?.failover);
  // A map may have a password.
  const told = Object.entries(params).map(([key, value]) => (typeof value === 'object' ? key : `${key} ${value}`));
  const detail = `failover: ${told.join(', ').replace('tarantool', 'stateboard').replace('tarantool_', 'stateboard_')}`;
  if (told.length > 0) edits.push(editOf('tune', detail, { kind: 'failover', params }));
  return edits;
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
