// A sharded service's plan laid beside its cluster: which live set is which planned one.

import type { Json } from '../../lib/index.js';
import type { MusterError } from '../base/errors.ts';
import { groupBy } from '../base/group.ts';
import type { DriverUse, Service, Sharding, ShardPlan } from '../plan/model.ts';
import type { Seat, SetView, Shard } from './observed.ts';
import { memberKey, type Records } from './records.ts';
import { replicasOf } from './seats.ts';

export interface Placed {
  plan: ShardPlan;
  /** Absent until it has a member. */
  shard?: Shard;
  /** Those of its planned nodes that are in it, by node. */
  seats: Map<string, Seat>;
  /** Those that belong in it, and that the store has elsewhere: a leader that died is in no set until it is back. */
  strays: Map<string, Seat>;
  /** Its other nodes, that have never joined. */
  newcomers: string[];
}

export interface Layout {
  service: string;
  driver: DriverUse;
  sharding: Sharding;
  view?: SetView;
  sets: Placed[];
  /** The live sets that the plan does not have. They are to be emptied. */
  surplus: Shard[];
  /** What people know a live set by. */
  nameOf(shard: Shard): string;
}

/** `first` comes before any change of membership, `tune` before data moves, and `last` once that and all restarts are over. */
export interface ShardEdit {
  phase: 'first' | 'tune' | 'last';
  detail: string;
  /** For the driver's `edit`. */
  data: Json;
}

export interface Review {
  /** Why the plan cannot be carried out. */
  fault?: MusterError;
  edits: ShardEdit[];
  /** `remaining` falls as data moves. */
  movement?: { detail: string; remaining: number };
  /** The weight in force, by the id of a live set. */
  weights: Map<string, number>;
  /** What its data is divided into. */
  unit: string;
}

export type Reviewer = (layout: Layout) => Review;

/**
 * A set is known by its members, not by its name. A live set is the planned one that most of its members joined
 * as. Failing that, it is the one for which the plan has most of its nodes: that is a new name, or an adoption.
 */
export function layoutOf(service: Service, records: Records, view: SetView | undefined): Layout {
  const [driver, sharding] = [service.driver as DriverUse, service.sharding as Sharding];
  const members = new Map(replicasOf(records, service.name).map((member) => [member.seat?.id, member]));
  const nodeOf = (seat: Seat) => members.get(seat.id)?.node ?? seat.holder ?? '';
  const setJoinedBy = ({ id }: Seat) => members.get(id)?.seat?.set;
  const seated = groupBy(view?.seats ?? [], ({ shard }) => shard);
  const shards = view?.shards?.sets ?? [];
  const named = new Map(sharding.sets.map((plan) => [plan.name, plan]));
  const homes = new Map(sharding.sets.flatMap((plan) => plan.nodes.map((node) => [node, plan] as const)));
  const claims = shards.flatMap((shard) => {
    const seats = seated.get(shard.id) ?? [];
    const joinedAs = seats.map((seat) => named.get(setJoinedBy(seat) ?? ''));
    const plannedAs = seats.map((seat) => homes.get(nodeOf(seat)));
    return [...new Set([...joinedAs, ...plannedAs])].flatMap((plan) => {
      const [joined = 0, planned = 0] = [joinedAs, plannedAs].map((all) => all.filter((each) => each === plan).length);
      // The store may have turned the members of an emptied set into followers of another.
      const isLedAs = plan !== undefined && members.get(shard.leader)?.seat?.set === plan.name;
      return plan ? { plan, shard, ranks: [Number(isLedAs && shard.load > 0), joined, shard.load && 1, planned] } : [];
    });
  });
  claims.sort((a, b) => b.ranks.map((rank, index) => rank - (a.ranks[index] ?? 0)).find(Boolean) ?? 0);
  const [matches, names] = [new Map<ShardPlan, Shard>(), new Map<Shard, string>()];
  for (const { plan, shard } of claims) {
    if (matches.has(plan) || names.has(shard)) continue;
    matches.set(plan, shard);
    names.set(shard, plan.name);
  }
  const sets = sharding.sets.map((plan): Placed => {
    const shard = matches.get(plan);
    const planned = view?.seats.filter((seat) => homes.get(nodeOf(seat)) === plan) ?? [];
    const own = planned.filter((seat) => seat.shard === shard?.id);
    const knownAs = [plan.name, ...own.flatMap((seat) => setJoinedBy(seat) ?? [])];
    const isStray = (seat: Seat) => {
      const joined = setJoinedBy(seat);
      const leadsData = shards.some(({ leader, load }) => leader === seat.id && load > 0);
      return !own.includes(seat) && !leadsData && (joined ? knownAs.includes(joined) : seat.position === undefined);
    };
    const byNode = (seats: Seat[]) => new Map(seats.map((seat) => [nodeOf(seat), seat]));
    const isNew = (node: string) => !records.members.get(memberKey(service.name, node))?.seat;
    const [seats, strays] = [byNode(own), byNode(planned.filter(isStray))];
    const newcomers = plan.nodes.filter((node) => !seats.has(node) && !strays.has(node) && isNew(node));
    return { plan, shard, seats, strays, newcomers };
  });
  const nameOf = (shard: Shard) => {
    const seats = seated.get(shard.id) ?? [];
    const [former] = seats.flatMap((seat) => setJoinedBy(seat) ?? []);
    return names.get(shard) ?? former ?? `of ${seats.map((seat) => nodeOf(seat) || seat.url).join(', ')}`;
  };
  const strays = new Set(sets.flatMap((set) => [...set.strays.values()]));
  const isEmpty = ({ id, load }: Shard) => load === 0 && seated.get(id)?.every((seat) => strays.has(seat));
  const surplus = shards.filter((shard) => !names.has(shard) && !isEmpty(shard));
  return { service: service.name, driver, sharding, view, sets, surplus, nameOf };
}

/** Data can move only between the sets that exist. */
export const asItStands = (layout: Layout): Layout => ({ ...layout, sets: layout.sets.filter(({ shard }) => shard) });
