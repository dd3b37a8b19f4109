import type { Service } from '../plan/model.ts';
import type { MemberInputs } from './inputs.ts';
import type { Ailment } from './observed.ts';
import type { InputDigests, MemberRecord } from './records.ts';
import type { Action } from './steps.ts';

export interface MemberFacts {
  service: Service;
  node: string;
  record?: MemberRecord;
  /** Absent until its machine is up, in which case anything may turn out to have changed. */
  inputs?: MemberInputs;
  ailment?: Ailment;
  /** Its agent says that the process is not running. */
  isStopped: boolean;
  isRestartAsked: boolean;
  runsOnce: boolean;
}

export interface Decision {
  actions: Action[];
  reason: string;
  isRestart: boolean;
  /** Set when the actions are a remedy for it, rather than a change. */
  ailment?: Ailment;
}

/** A member whose agent is down most likely serves all the same. */
export const isServing = ({ record, ailment }: Pick<MemberFacts, 'record' | 'ailment'>): boolean =>
  record?.phase === 'serving' && record.done.ready !== undefined && (ailment?.kind ?? 'unsure') === 'unsure';

/** The least that brings one member to what the plan says. */
export function decide(facts: MemberFacts): Decision {
  const { service, record, inputs, ailment, isStopped, isRestartAsked, runsOnce } = facts;
  const { commands } = service;
  const isStale = (work: keyof MemberInputs['work']) => !inputs || record?.done[work] !== inputs.work[work];
  const kinds = Object.keys(inputs?.digests ?? {}) as (keyof InputDigests)[];
  const changed = kinds.filter((kind) => record?.staged?.[kind] !== inputs?.digests[kind]);

  // A reload is for a process that is serving. Anywhere else, new templates are like any other new input.
  const canReload = Boolean(commands.reload) && record?.phase === 'serving' && !isStopped;
  const hasNewTemplates = isStale('templates');
  const needsFreshStart = (hasNewTemplates && !canReload) || record?.phase === 'terminating';
  let boot = Boolean(commands.boot) && (isStale('boot') || needsFreshStart);
  let start = Boolean(commands.run) && (isStale('run') || needsFreshStart || boot || isRestartAsked);
  const reload = canReload && hasNewTemplates && !boot && !start;
  const stop = !commands.run && record?.isSupervised === true;

  // A change is itself the first thing to try. A start that is only being resumed is not a change.
  const isChange = boot || reload || stop || runsOnce || (start && (changed.length > 0 || ailment?.kind === 'unsure'));
  const treated = isChange ? undefined : ailment;
  const isRebuilt = treated?.kind === 'broken' || (treated?.kind === 'down' && !commands.run);
  if (isRebuilt) boot = Boolean(commands.boot);
  if (isRebuilt || treated?.kind === 'down') start = Boolean(commands.run);

  const isDisturbed = boot || start || reload || stop || runsOnce;
  const wanted: Record<Action, boolean> = {
    // What it needs may have been the fault, and is mended by now.
    recheck: treated?.kind === 'down' && !isStopped && Boolean(commands.ready),
    files: !inputs || changed.length > 0 || isRebuilt,
    stop,
    boot,
    once: runsOnce,
    start,
    reload,
    ready: isDisturbed || isStale('ready') || treated !== undefined || record?.phase !== 'serving',
  };
  return {
    actions: (Object.keys(wanted) as Action[]).filter((action) => wanted[action]),
    reason: treated?.detail ?? reasonFor(facts, changed),
    isRestart: start && (isRestartAsked || treated !== undefined || needsFreshStart),
    ailment: treated,
  };
}

function reasonFor({ record, inputs, isRestartAsked, runsOnce }: MemberFacts, changed: (keyof InputDigests)[]): string {
  if (!record) return '';
  if (!inputs) return 'if its address changes';
  const certain = changed.filter((kind) => !inputs.unknown.includes(kind));
  if (record.staged && certain.length > 0) return `${certain.join(', ')} changed`;
  if (inputs.unknown.length > 0) return `if what it reads in its ${inputs.unknown.join(' and ')} changes`;
  if (isRestartAsked) return 'asked for';
  return runsOnce && record.phase === 'serving' ? 'its key changed' : 'an earlier run did not finish';
}
