// The data's control file.

import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { promisify } from 'node:util';
import type { Home } from './home.ts';
import type { Programs } from './installation.ts';

export type Control = Record<string, string | undefined>;

/** By the labels of pg_controldata. */
export async function readControl(home: Home, programs: Programs): Promise<Control> {
  const { stdout } = await promisify(execFile)(programs.pg_controldata, [home.data], { env: { LC_ALL: 'C' } });
  return Object.fromEntries([...stdout.matchAll(/^(.+?): *(.*)$/gm)].map(([, label, value]) => [label, value]));
}

/** It has been the file's first field in every version, so no program has to be installed to tell. */
export async function systemIdentifier(home: Home): Promise<string> {
  const bytes = await readFile(home.path('data/global/pg_control'));
  return String(new BigInt64Array(Uint8Array.from(bytes.subarray(0, 8)).buffer)[0]);
}
