import { closeSync, existsSync, fsyncSync, openSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import type { ProcessIdentity } from '../base/processes.ts';
import type { Assignment, Attachment } from './protocol.ts';

const AGENT_FORMAT = 1;

const FILE = 'state.json';

/** What an agent must know of a member after its own restart, or the machine's. */
export interface Stored {
  assignment: Assignment;
  running?: { identity: ProcessIdentity; startedMs: number };
  restarts: number;
}

export interface StoredPeer {
  attachment: Attachment;
  /** It was marked failed, and its process may never run again. */
  isFenced: boolean;
}

interface State {
  members: [service: string, stored: Stored][];
  peers: [service: string, stored: StoredPeer][];
}

export function loadState(): State {
  if (!existsSync(FILE)) return { members: [], peers: [] };
  const { format, members, peers = [] } = JSON.parse(readFileSync(FILE, 'utf8'));
  if (format <= AGENT_FORMAT) return { members, peers };
  throw new Error(`${FILE} has format ${format}, and this agent reads up to ${AGENT_FORMAT}: use a newer Muster`);
}

export function saveState(state: State): void {
  writeFileSync(`${FILE}.new`, JSON.stringify({ format: AGENT_FORMAT, ...state }), { mode: 0o600, flush: true });
  renameSync(`${FILE}.new`, FILE);
  const folder = openSync('.', 'r');
  fsyncSync(folder);
  closeSync(folder);
}
