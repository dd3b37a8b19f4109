// What a repair that nobody watches may do about what is wrong, and when it must hold back.

import { listSome } from '../base/suggest.ts';
import { CONTROLLER } from '../plan/model.ts';
import { nameStep, type Situation, type Step } from './steps.ts';

const AT_REST = new Set<string | undefined>(['created', 'configured', 'stopped', 'deleted']);

/** Something that a repair would mend. Its key stays the same for as long as it lasts. */
export interface Trouble {
  key: string;
  detail: string;
  /** For a machine that is gone or does not answer. */
  node?: string;
}

export function troublesIn({ observed, records }: Situation, steps: Step[]): Trouble[] {
  const machines = [...observed.nodes].flatMap(([node, seen]) => {
    const why = seen.state === 'unreachable' ? `does not answer (${seen.error.message})` : 'is gone';
    return seen.state === 'up' ? [] : { key: `machine ${node}`, node, detail: `${node} ${why}` };
  });
  // The steps that follow from a dead machine say nothing new.
  // Nor is it a fault that an operator has stopped an agent, or taken it away.
  const isLeftAlone = ({ node = '' }: Step) => AT_REST.has(records.nodes.get(node)?.agent?.state);
  const others = steps
    .filter((step) => !isLeftAlone(step))
    .map((step) => ({ key: step.id, detail: `${nameStep(step)}: ${step.detail}` }));
  return machines.length > 0 ? machines : others;
}

export interface Limits {
  maxDead?: number;
  abandonHosts?: boolean;
}

/** Either the nodes to give up and replace, besides those that are gone, or why nothing may be done. */
export type Verdict = { silent: string[]; objection?: undefined } | { objection: string };

/** `witnesses` has, for a machine that does not answer here, a node that it still answers. */
export function triage(
  { observed, records }: Situation,
  witnesses: Map<string, string | undefined>,
  limits: Limits,
): Verdict {
  const machines = [...observed.nodes].filter(([node]) => node !== CONTROLLER);
  const dead = machines.flatMap(([node, { state }]) => (state === 'up' ? [] : node));
  const silent = machines.flatMap(([node, seen]) =>
    seen.state === 'unreachable' ? { node, kind: seen.error.kind, why: seen.error.message } : [],
  );
  const isKnownDead = silent.length === 0;
  // A machine that its provider says is gone is no sign of being cut off, so the only one of a deployment may be replaced.
  const most = limits.maxDead ?? Math.max(Number(isKnownDead), Math.ceil(machines.length / 2) - 1);
  if (dead.length > most) {
    const doubt = isKnownDead ? '' : ', and it may be this machine that is cut off';
    return {
      objection: `too much looks dead at once: ${dead.length} of ${machines.length} machines (${listSome(dead)})${doubt}`,
    };
  }
  for (const { node, kind, why } of silent) {
    const [witness, isOwned] = [witnesses.get(node), records.nodes.get(node)?.spec.isOwned];
    if (witness) return { objection: `${node} answers ${witness}, so it is this machine that is cut off from it` };
    if (kind !== 'transient') return { objection: `${node} is not known to be dead: ${why}` };
    if (!isOwned && !limits.abandonHosts)
      return {
        objection: `${node} is a host that Muster can neither switch off nor make anew. --abandon-hosts gives such a host up`,
      };
  }
  return { silent: silent.map(({ node }) => node) };
}
