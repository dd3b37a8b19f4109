import type { Unreachable } from '../base/errors.ts';

export interface ProcessState {
  /** Null while it waits to be started again. */
  pid: number | null;
  uptimeMs: number;
  restarts: number;
  /** Exits in a row, each soon after its start. */
  crashes: number;
  lastExit?: string;
}

export interface AgentState {
  pid: number;
  /** It runs this Muster's code. */
  isCurrent: boolean;
  /** By service. */
  processes: ReadonlyMap<string, ProcessState>;
}

export type NodeObservation =
  /** `agent` is absent on a node that has none. `hasMoved`: it answered in the way that the plan now names. */
  | { state: 'up'; agent?: AgentState | 'stopped' | 'nonresponsive'; hasMoved?: boolean }
  | { state: 'gone' }
  | { state: 'unreachable'; error: Unreachable };

/** `unsure`: its agent was down, so nobody watched it. `broken`: a restart did not help. */
export type Ailment = { kind: 'unsure' | 'down' | 'broken'; detail: string };

/** What this run has seen. The engine keeps it up to date as steps end. */
export interface Observed {
  /** By name, for each node that is recorded as up. */
  nodes: Map<string, NodeObservation>;
  /** By `memberKey`. */
  ailments: Map<string, Ailment>;
  /** The ids of the steps that failed in this run. */
  failed: Set<string>;
}

/** What was asked for, beyond the plan. */
export interface Goal {
  /** Everything goes, and a failure holds up nothing else. */
  isTeardown: boolean;
  /** Node ids. */
  replace: ReadonlySet<string>;
  abandon: ReadonlySet<string>;
  /** Members to restart, each with the generation that it had when that was asked. */
  restart: ReadonlyMap<string, number>;
}

export const nothingObserved = (): Observed => ({ nodes: new Map(), ailments: new Map(), failed: new Set() });

export const PLAIN_GOAL: Goal = { isTeardown: false, replace: new Set(), abandon: new Set(), restart: new Map() };

export function agentOf(seen: NodeObservation | undefined): AgentState | undefined {
  return seen?.state === 'up' && typeof seen.agent === 'object' ? seen.agent : undefined;
}
