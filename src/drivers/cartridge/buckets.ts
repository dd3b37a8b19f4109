// Whether vshard has buckets to move. It is pure.

import { groupBy } from '../../base/group.ts';
import { listSome } from '../../base/suggest.ts';
import type { Review } from '../../planner/layout.ts';
import type { Aim } from './aims.ts';
import type { Group, Report } from './reports.ts';
import { bucketsOf, type Facts } from './view.ts';

type Holding = Aim & NonNullable<Report['buckets']>;

const NONE = { total: 0, held: 0, pinned: 0, isLocked: false };

/** A set that is locked keeps what it has, and so does one with more pinned than its share. The others share the rest. */
function sharesOf(holdings: Holding[], buckets: number): Map<Holding, number> {
  const total = holdings.reduce((sum, { weight }) => sum + weight, 0);
  const shares = new Map(holdings.map((each) => [each, total && (buckets * each.weight) / total]));
  const fixed =
    holdings.find(({ isLocked }) => isLocked) ?? holdings.find((each) => each.pinned > (shares.get(each) ?? 0));
  if (!fixed) return shares;
  const kept = fixed.isLocked ? fixed.held : fixed.pinned;
  const others = holdings.filter((each) => each !== fixed);
  return sharesOf(others, buckets - kept).set(fixed, kept);
}

function movementOf(holdings: Holding[], group: Group): Review['movement'] {
  const shares = [...sharesOf(holdings, group.bucket_count)];
  // vshard rounds a share, and leaves a difference within its threshold alone.
  const isOff = ([{ held }, share]: [Holding, number]) =>
    Math.abs(held - share) > (share && 1 + ((share + 1) * group.rebalancer_disbalance_threshold) / 100);
  const isMoving = holdings.some(({ total, held }) => total !== held);
  if (!isMoving && !shares.some(isOff)) return undefined;
  const remaining = shares.reduce((sum, [{ total }, share]) => sum + Math.max(0, total - Math.round(share)), 0);
  const changes = shares.flatMap(([{ name, total }, share]) =>
    total === Math.round(share) ? [] : `${name} ${total} to ${Math.round(share)}`,
  );
  return { remaining, detail: remaining ? `${remaining} buckets: ${listSome(changes)}` : 'buckets are on their way' };
}

/** A group in which the plan gives no weight, and retires no set, is left to itself. */
export function movementIn(aims: Aim[], facts: Facts | undefined): Review['movement'] {
  const movements = [...groupBy(aims, ({ group }) => group)].flatMap(([name, members]) => {
    const group = facts?.groups[name ?? ''];
    const isManaged = members.some(({ placed, isRetiring }) => isRetiring || placed?.plan.weight !== undefined);
    if (!facts || !group?.bootstrapped || !isManaged) return [];
    const holdings = members.map((aim) => ({ ...aim, ...NONE, ...(aim.live && bucketsOf(aim.live, facts)) }));
    // What a silent set has is unknown. It is awaited for its leader, and then this is asked again.
    const isKnown = holdings.reduce((sum, { total }) => sum + total, 0) >= group.bucket_count;
    const silent = members.filter(({ live }) => live && !bucketsOf(live, facts)).map((aim) => aim.name);
    if (!isKnown && silent.length > 0) return { remaining: 0, detail: `no word from ${listSome(silent)}` };
    return movementOf(holdings, group) ?? [];
  });
  if (movements.length === 0) return undefined;
  const remaining = movements.reduce((sum, each) => sum + each.remaining, 0);
  return { remaining, detail: movements.map(({ detail }) => detail).join('; ') };
}
