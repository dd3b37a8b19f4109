// What each set is to be: as the plan says and, where that is silent, as it is. It is pure.

import type { Layout, Placed } from '../../planner/layout.ts';
import { STORAGE, setOptions } from './keys.ts';
import type { LiveSet } from './reports.ts';
import { factsOf, groupOf } from './view.ts';

export interface Aim {
  name: string;
  /** A set that is to go has no `placed`, and one that has yet to be made has no `live`. */
  placed?: Placed;
  live?: LiveSet;
  /** With those that they depend on. */
  roles: string[];
  /** For a set that is a storage, or is to be one. */
  group?: string;
  isBootstrapped: boolean;
  /** It is a storage, and is to stop being one. */
  isRetiring: boolean;
  weight: number;
  /** What it has now or, as a new storage, what Cartridge will give it. */
  liveWeight: number;
}

export function aimsOf({ view, sets, surplus, nameOf }: Layout): Aim[] {
  const facts = factsOf(view);
  const aimOf = (name: string, id: string | undefined, placed?: Placed): Aim => {
    const live = facts?.sets.find(({ uuid }) => uuid === id);
    const options = placed ? setOptions(placed.plan) : { roles: [] };
    const named = options.roles ?? live?.roles ?? [];
    const roles = [...new Set(named.flatMap((role) => [...(facts?.roles[role] ?? []), role]))];
    const [isStorage, present] = [roles.includes(STORAGE), live && groupOf(live)];
    const group = present ?? (isStorage ? (options.vshard_group ?? live?.vshard_group ?? 'default') : undefined);
    const isBootstrapped = facts?.groups[group ?? '']?.bootstrapped ?? false;
    const liveWeight = present === undefined ? Number(!isBootstrapped) : (live?.weight ?? 0);
    const weight = isStorage ? (placed?.plan.weight ?? liveWeight) : 0;
    const isRetiring = group !== undefined && !isStorage;
    return { name, placed, live, roles, group, isBootstrapped, isRetiring, weight, liveWeight };
  };
  return [
    ...sets.map((placed) => aimOf(placed.plan.name, placed.shard?.id, placed)),
    ...surplus.map((shard) => aimOf(nameOf(shard), shard.id)),
  ];
}
