// The server's children leave its process group and overwrite their environment, so the supervisor cannot find them.

import { readdirSync, readFileSync, readlinkSync, realpathSync } from 'node:fs';
import type { Home } from './home.ts';

function orNothing(read: () => string): string {
  try {
    return read();
  } catch {
    return '';
  }
}

const procFile = (pid: number, name: string) => orNothing(() => readFileSync(`/proc/${pid}/${name}`, 'utf8'));

/** The program's path, or for a child of the server, its title. */
export const titleOf = (pid: number): string => procFile(pid, 'cmdline').split('\0')[0] ?? '';

const titled = (pattern: RegExp) =>
  readdirSync('/proc')
    .map(Number)
    .filter((pid) => pid > 0 && pattern.test(titleOf(pid)));

const worksIn = (pid: number, data: string) => orNothing(() => readlinkSync(`/proc/${pid}/cwd`)) === realpathSync(data);

export const sendersOf = (server: number): number[] =>
  titled(/^postgres: (.*: )?walsender /).filter((pid) => procFile(pid, 'status').includes(`\nPPid:\t${server}\n`));

/** The children of servers on this data. One that is busy outlives a killed server, and keeps the next from starting. */
export const workersOf = (home: Home): number[] => titled(/^postgres: /).filter((pid) => worksIn(pid, home.data));

/** The server that the data's lock file names, unless that pid has ended or gone to another program. */
export function lockHolder(home: Home): number | undefined {
  const pid = Number.parseInt(home.read('data/postmaster.pid') ?? '', 10);
  return /\bpostgres$/.test(titleOf(pid)) && worksIn(pid, home.data) ? pid : undefined;
}
