import { revokeSteps } from './credentials.ts';
import { Departures } from './departures.ts';
import { disbandSteps, storeChange } from './groups.ts';
import { withMargins } from './margins.ts';
import { MemberPlanner } from './members.ts';
import { fatesOf, isOutdated, nodeSteps } from './nodes.ts';
import type { NodeObservation } from './observed.ts';
import { withoutDeadEnds } from './recovery.ts';
import { removalSteps } from './removals.ts';
import { dissolveSteps } from './sets.ts';
import { blocked, inRunningOrder, type Situation, type Step } from './steps.ts';

/** Every step between what is and what the plan says. None means that they agree. */
export function planSteps(situation: Situation): Step[] {
  const refusal = storeChange(situation);
  if (refusal) return [{ ...blocked('cluster store', 'cluster store', refusal, []), refusal }];
  const fates = fatesOf(situation);
  const departures = new Departures(situation, fates);
  const memberSteps = new MemberPlanner(situation, fates, departures).steps();
  const steps = [
    ...nodeSteps(situation, fates),
    ...memberSteps,
    ...removalSteps(situation, fates, departures, memberSteps),
    ...disbandSteps(situation),
    ...dissolveSteps(situation),
  ];
  steps.push(...revokeSteps(situation, steps));
  return situation.goal.recovery ? withoutDeadEnds(steps, situation.goal.recovery) : steps;
}

/** The same steps for review: in running order, each with what it leaves standing. */
export const previewSteps = (situation: Situation): Step[] =>
  withMargins(situation, inRunningOrder(planSteps(situation)));

/** Differences that no step will mend, and what the steps cost. */
export function planWarnings(situation: Situation, steps: Step[]): string[] {
  const outdated = [...fatesOf(situation).values()]
    .filter((fate) => !fate.ending && isOutdated(fate))
    .map(
      ({ name }) => `node ${name} is outdated: the plan names another machine. "muster replace ${name}" replaces it.`,
    );
  const isLeft = (seen: NodeObservation) => situation.goal.recovery && seen.state === 'unreachable';
  const left = [...situation.observed.nodes].flatMap(([name, seen]) =>
    isLeft(seen)
      ? `node ${name} cannot be reached, and is left for "muster apply". If it is lost, add --abandon ${name}`
      : [],
  );
  return [...outdated, ...left, ...new Set(steps.flatMap(({ warning }) => warning ?? []))];
}

/** The services from which these steps take a member while they count on another. */
export function servicesDisturbed({ plan, records }: Situation, steps: Step[]): Set<string> {
  const sizes = new Map(plan.services.map(({ name }) => [name, 0]));
  for (const { service } of records.members.values())
    if (sizes.has(service)) sizes.set(service, (sizes.get(service) ?? 0) + 1);
  const disturbs = ({ action, destructive, work }: Step) =>
    work.kind === 'member' ? action !== 'create' && !work.ailment && work.actions.includes('ready') : destructive;
  return new Set(
    steps.flatMap((step) => (step.service && (sizes.get(step.service) ?? 0) > 1 && disturbs(step) ? step.service : [])),
  );
}
