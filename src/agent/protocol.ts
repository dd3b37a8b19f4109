// The agent takes one JSON request a line on a Unix socket in its folder, and answers each with a line.

import type { ProcessState } from '../planner/observed.ts';

export const SOCKET = 'agent.sock';
/** An agent that cannot start says why in this file. */
export const FAILURE = 'failure';

export interface Assignment {
  /** The process is restarted when this changes. */
  version: string;
  command: string;
  env: Record<string, string>;
  /** Text in `env` by which the process's descendants are known. */
  tag: string;
  folder: string;
  log: string;
}

export type Request =
  | { type: 'status' }
  | { type: 'assign'; service: string; assignment: Assignment; stopTimeoutMs: number }
  | { type: 'unassign'; service: string; stopTimeoutMs: number };

export interface Results {
  status: { pid: number; version: string; processes: [service: string, state: ProcessState][] };
  assign: null;
  unassign: null;
}

export interface Envelope {
  id: number;
  request: Request;
}

export type Reply = { id: number; result: Results[keyof Results] } | { id: number; error: string };
