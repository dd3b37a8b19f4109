import { randomUUID } from 'node:crypto';
import { mkdir, readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf, MusterError } from '../../base/errors.ts';
import { writeWhole } from '../../base/write-whole.ts';
import { asidePath, readIfThere } from '../files.ts';

/** It holds the set's id. While it is empty, the files beside it are a copy that is not yet whole. */
const MARKER = 'muster-set';
/** Where a member of a cluster keeps who it is, and what it knows of the others. */
export const TABLE_FILE = 'nodes.conf';
const UNMARKED = 'data that Muster did not make';

async function serverFiles(folder: string): Promise<string[]> {
  const names = await readdir(folder).catch((error) => (codeOf(error) === 'ENOENT' ? [] : Promise.reject(error)));
  return names.filter((name) => name === TABLE_FILE || /^appendonlydir$|\.(rdb|aof)$/.test(name));
}

export async function identityOf(folder: string): Promise<string | undefined> {
  const marker = readIfThere(join(folder, MARKER));
  if (marker !== undefined) return marker.trim() || undefined;
  return (await serverFiles(folder)).length > 0 ? UNMARKED : undefined;
}

export const mark = (folder: string, dataId: string): void => writeWhole(join(folder, MARKER), dataId);

/** The files are moved within the folder, which may be a mount point. */
export async function setAside(folder: string): Promise<void> {
  const [names, aside] = [await serverFiles(folder), asidePath(join(folder, 'data'))];
  // First, so that what a crash leaves behind does not pass for the set's data.
  mark(folder, '');
  if (names.length > 0) await mkdir(aside, { mode: 0o700 });
  for (const name of names) await rename(join(folder, name), join(aside, name));
}

export async function createData(folder: string): Promise<void> {
  const identity = await identityOf(folder);
  if (identity === UNMARKED) {
    throw new MusterError('failed', `${folder} holds ${UNMARKED}`, 'Move it away, or set data_dir to another folder.');
  }
  if (identity !== undefined) return;
  await setAside(folder);
  mark(folder, randomUUID());
}
