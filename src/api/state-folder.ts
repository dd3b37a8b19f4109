// A state folder holds a folder for each deployment, with its ledger and its local nodes.

import { chmodSync, existsSync, mkdirSync, readdirSync, readlinkSync, rmdirSync, rmSync, symlinkSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import { digest } from '../base/digest.ts';
import { MusterError } from '../base/errors.ts';
import { resolvePath } from '../base/paths.ts';
import { Ledger } from '../engine/ledger.ts';
import { SqliteStore } from '../store/sqlite.ts';

export interface Location {
  state: string;
  name: string;
}

export const folderOf = ({ state, name }: Location): string => join(state, name);

const ledgerFile = (location: Location) => join(folderOf(location), 'ledger.db');

export const hasLedger = (location: Location): boolean => existsSync(ledgerFile(location));

export const defaultState = (): string => join(process.env.XDG_STATE_HOME || join(homedir(), '.local/state'), 'muster');

/** The state folder that the flag or the environment names. */
export function chosenState(flag: string | undefined): string | undefined {
  const chosen = flag || process.env.MUSTER_STATE;
  if (chosen?.includes('://')) throw new MusterError('invalid', 'the state must be a folder, not a URL');
  return chosen ? resolvePath('.', chosen) : undefined;
}

/** Unless it is to be made, a ledger that does not exist is read as an empty one, and nothing is written. */
export async function openLedger(location: Location, isMade = false): Promise<Ledger> {
  const store = await SqliteStore.open(isMade || hasLedger(location) ? ledgerFile(location) : ':memory:');
  if (isMade) chmodSync(folderOf(location), 0o700);
  return Ledger.open(store, location.name).catch(async (error) => {
    await store.close();
    throw error;
  });
}

export async function withLedger<T>(
  location: Location,
  use: (ledger: Ledger) => Promise<T>,
  isMade = false,
): Promise<T> {
  const ledger = await openLedger(location, isMade);
  try {
    return await use(ledger);
  } finally {
    await ledger.store.close();
  }
}

// The default state folder links to deployments that are kept elsewhere, so that a name alone finds them.
const linksFolder = () => join(defaultState(), '.elsewhere');
const linkOf = ({ state, name }: Location) => join(linksFolder(), name, digest(state));

const entriesOf = (folder: string): string[] => (existsSync(folder) ? readdirSync(folder).sort() : []);

export function setLinked(location: Location, isLinked: boolean): void {
  if (location.state === defaultState()) return;
  const link = linkOf(location);
  try {
    if (isLinked) {
      mkdirSync(dirname(link), { recursive: true, mode: 0o700 });
      symlinkSync(location.state, link);
    } else {
      rmSync(link);
      rmdirSync(dirname(link));
    }
  } catch {
    // It is as it should be already, or there is no home to write to. --state still finds the deployment.
  }
}

/** The ledgers in a state folder or, if none is chosen, in the default one and wherever that links to. */
export function findLedgers(chosen: string | undefined, name?: string): Location[] {
  const named = (folder: string) => (name ? [name] : entriesOf(folder));
  const state = chosen ?? defaultState();
  const linked = (chosen ? [] : named(linksFolder())).flatMap((name) => {
    const folder = join(linksFolder(), name);
    return entriesOf(folder).map((link) => ({ name, state: readlinkSync(join(folder, link)) }));
  });
  return [...named(state).map((name) => ({ state, name })), ...linked].filter(hasLedger);
}
