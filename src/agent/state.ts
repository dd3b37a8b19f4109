import { closeSync, existsSync, fsyncSync, openSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import type { ProcessIdentity } from '../base/processes.ts';
import type { Assignment } from './protocol.ts';

const AGENT_FORMAT = 1;

const FILE = 'state.json';

/** What an agent must know of a member after its own restart, or the machine's. */
export interface Stored {
  assignment: Assignment;
  running?: { identity: ProcessIdentity; startedMs: number };
  restarts: number;
}

export function loadState(): [service: string, stored: Stored][] {
  if (!existsSync(FILE)) return [];
  const { format, members } = JSON.parse(readFileSync(FILE, 'utf8'));
  if (format <= AGENT_FORMAT) return members;
  throw new Error(`${FILE} has format ${format}, and this agent reads up to ${AGENT_FORMAT}: use a newer Muster`);
}

export function saveState(members: [service: string, stored: Stored][]): void {
  writeFileSync(`${FILE}.new`, JSON.stringify({ format: AGENT_FORMAT, members }), { mode: 0o600, flush: true });
  renameSync(`${FILE}.new`, FILE);
  const folder = openSync('.', 'r');
  fsyncSync(folder);
  closeSync(folder);
}
