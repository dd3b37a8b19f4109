import { MemberPlanner } from './members.ts';
import { fatesOf, isOutdated, nodeSteps } from './nodes.ts';
import { removalSteps } from './removals.ts';
import type { Situation, Step } from './steps.ts';

/** Every step between what is and what the plan says. None means that they agree. */
export function planSteps(situation: Situation): Step[] {
  const fates = fatesOf(situation);
  return [
    ...nodeSteps(situation, fates),
    ...new MemberPlanner(situation, fates).steps(),
    ...removalSteps(situation, fates),
  ];
}

/** Differences that no step will mend. */
export function planWarnings(situation: Situation): string[] {
  return [...fatesOf(situation).values()]
    .filter((fate) => !fate.ending && isOutdated(fate))
    .map(
      ({ name }) => `node ${name} is outdated: the plan names another machine. "muster replace ${name}" replaces it.`,
    );
}
