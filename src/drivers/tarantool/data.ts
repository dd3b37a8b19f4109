import { existsSync } from 'node:fs';
import { mkdir, open, readdir, rename, rm } from 'node:fs/promises';
import { writeWhole } from '../../base/write-whole.ts';
import { asidePath, readIfThere } from '../files.ts';

const MARKER = 'replicaset';
/** The identity of data that Muster did not make. */
const FOREIGN = 'unknown';

/** The server's files have a folder within the member's data, which may be a mount point and cannot be renamed. */
export const storeIn = (data: string): string => `${data}/tarantool`;

async function hasData(folder: string): Promise<boolean> {
  return existsSync(folder) && (await readdir(folder)).some((name) => /\.(snap|xlog|vylog)$/.test(name));
}

export async function identityOf(data: string): Promise<string | undefined> {
  const store = storeIn(data);
  if (await hasData(store)) return readIfThere(`${store}/${MARKER}`)?.trim() || FOREIGN;
  return (await hasData(data)) ? FOREIGN : undefined;
}

/** Has `fill` make data in a new folder, which then takes the place of what there is. That is set aside. */
export async function replaceStore(data: string, identity: string, fill: (folder: string) => Promise<void>) {
  const store = storeIn(data);
  const draft = `${store}.new`;
  await rm(draft, { recursive: true, force: true });
  await mkdir(draft, { recursive: true, mode: 0o700 });
  try {
    await fill(draft);
    writeWhole(`${draft}/${MARKER}`, `${identity}\n`);
    if (existsSync(store)) await rename(store, asidePath(store));
    await rename(draft, store);
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
  const parent = await open(data);
  await parent.sync().finally(() => parent.close());
}
