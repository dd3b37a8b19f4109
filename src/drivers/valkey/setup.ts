// How the server is set up: by a file when it starts, and by commands while it runs.

import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { writeWhole } from '../../base/write-whole.ts';
import { readJson } from '../files.ts';
import type { Launch } from '../interface.ts';
import {
  type Context,
  certificateDirectives,
  configText,
  plannedDirectives,
  serverDirectives,
  settingsOf,
  tlsDirectives,
} from './config.ts';
import type { Command, Connection } from './connection.ts';
import { type Program, programOf } from './program.ts';
import { withTrial } from './trial.ts';
import { AGENT, admit, dismiss, followerOf, followerUsers, standingUsers } from './users.ts';

/** What the running server was given. It is on disk, for an agent that adopts the server. */
export interface Setup {
  program: Program;
  agentPassword: string;
  settings: Record<string, string>;
}

const NEVER = new AbortController().signal;

const recordPath = (context: Context): string => join(context.privateFolder, 'valkey.json');
const recorded = (context: Context) => readJson<Setup>(recordPath(context));
const record = (context: Context, setup: Setup): void => writeWhole(recordPath(context), JSON.stringify(setup));

export function currentSetup(context: Context): Setup {
  const setup = recorded(context);
  if (!setup) throw new Error('the server has not been started');
  return setup;
}

/** The values that a server would have for these settings, were it started with the context's options. */
function valuesInTrial(context: Context, program: Program, names: string[], signal: AbortSignal) {
  const password = randomBytes(24).toString('hex');
  const users = standingUsers(context.options, context.passwords(), password);
  const directives = [...plannedDirectives(context.options, users), ...(program.hasTls ? tlsDirectives(context) : [])];
  return withTrial(context, program.path, { directives, login: [AGENT, password] }, signal, async (trial, inTime) => {
    const values = new Map<string, string | undefined>();
    for (const name of names) values.set(name, await trial.setting(name, inTime));
    return values;
  });
}

export async function vet(context: Context): Promise<void> {
  const program = await programOf(context, recorded(context)?.program, NEVER);
  await valuesInTrial(context, program, [], NEVER);
}

export async function prepareLaunch(context: Context): Promise<Launch> {
  const last = recorded(context);
  const program = await programOf(context, last?.program, NEVER);
  const agentPassword = last?.agentPassword ?? randomBytes(24).toString('hex');
  const users = standingUsers(context.options, context.passwords(), agentPassword);
  const file = join(context.privateFolder, 'valkey.conf');
  record(context, { program, agentPassword, settings: settingsOf(context.options) });
  writeWhole(file, configText(serverDirectives(context, users, program.hasTls)));
  return { argv: [program.path, file] };
}

/** Users are not replicated, so each server is told. It leaves the same followers admitted. */
export async function updateUsers(context: Context, server: Connection, signal: AbortSignal): Promise<void> {
  const passwords = context.passwords();
  const users = standingUsers(context.options, passwords, currentSetup(context).agentPassword);
  const present = await server.call<string[]>(['ACL', 'USERS'], signal);
  const followers = followerUsers(present.filter(followerOf), passwords);
  const unwanted = present.filter((name) => !users.has(name) && !followers.has(name));
  await server.run([...dismiss(unwanted), ...admit(users), ...admit(followers)], signal);
}

/** False if the server does not take them all. */
async function updateSettings(context: Context, setup: Setup, server: Connection, signal: AbortSignal) {
  const settings = settingsOf(context.options);
  const changed = Object.keys({ ...setup.settings, ...settings }).filter(
    (name) => settings[name] !== setup.settings[name],
  );
  if (changed.length === 0) return true;
  // Only a server knows the default of a setting that has left the plan.
  const pairs: string[] = [];
  for (const [name, value] of await valuesInTrial(context, setup.program, changed, signal)) {
    if (value === undefined) return false;
    if (value !== (await server.setting(name, signal))) pairs.push(name, value);
  }
  // Until the outcome is on record these match no plan, as none has a NUL, and the next try looks at them again.
  const unsure = Object.fromEntries(changed.map((name) => [name, '\0']));
  record(context, { ...setup, settings: { ...setup.settings, ...unsure } });
  try {
    if (pairs.length > 0) await server.call(['CONFIG', 'SET', ...pairs], signal);
  } catch (error) {
    if (signal.aborted || !server.isOpen) throw error;
    return false;
  }
  record(context, { ...setup, settings });
  return true;
}

export async function retune(context: Context, server: Connection, signal: AbortSignal): Promise<boolean> {
  const setup = currentSetup(context);
  if ((await programOf(context, setup.program, signal)).stamp !== setup.program.stamp) return false;
  if (!(await updateSettings(context, setup, server, signal))) return false;
  await updateUsers(context, server, signal);
  // Setting a file's path has the server read it again, also if the path is the same.
  const certificate = setup.program.hasTls ? certificateDirectives(context).flat() : [];
  const renew: Command = ['CONFIG', 'SET', 'masterauth', context.passwords().replication, ...certificate];
  await server.call(renew, signal);
  return true;
}
