import { Departures } from './departures.ts';
import { disbandSteps } from './groups.ts';
import { MemberPlanner } from './members.ts';
import { fatesOf, isOutdated, nodeSteps } from './nodes.ts';
import { removalSteps } from './removals.ts';
import type { Situation, Step } from './steps.ts';

/** Every step between what is and what the plan says. None means that they agree. */
export function planSteps(situation: Situation): Step[] {
  const fates = fatesOf(situation);
  const departures = new Departures(situation, fates);
  const memberSteps = new MemberPlanner(situation, fates, departures).steps();
  return [
    ...nodeSteps(situation, fates),
    ...memberSteps,
    ...removalSteps(situation, fates, departures, memberSteps),
    ...disbandSteps(situation),
  ];
}

/** Differences that no step will mend, and what the steps cost. */
export function planWarnings(situation: Situation, steps: Step[]): string[] {
  const outdated = [...fatesOf(situation).values()]
    .filter((fate) => !fate.ending && isOutdated(fate))
    .map(
      ({ name }) => `node ${name} is outdated: the plan names another machine. "muster replace ${name}" replaces it.`,
    );
  return [...outdated, ...new Set(steps.flatMap(({ warning }) => warning ?? []))];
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
