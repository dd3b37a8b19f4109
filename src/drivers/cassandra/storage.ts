// The folder that holds a node's data. Nothing here deletes any.

import { existsSync, mkdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { writeWhole } from '../../base/write-whole.ts';
import { readIfThere } from '../files.ts';
import { type Member, storageOf, storagePortOf } from './member.ts';
import { isListening } from './network.ts';

const PARTS = ['commitlog', 'hints', 'saved_caches', 'cdc_raw', 'data'];

const ownerFile = (member: Member) => join(storageOf(member), 'muster-owner');
const ownerName = ({ deployment, service }: Member) => `${deployment}/${service}\n`;

export const hasData = (member: Member): boolean => existsSync(join(storageOf(member), 'data/system'));

export const claimStorage = (member: Member): void => writeWhole(ownerFile(member), ownerName(member));

/** Cassandra does not lock its files, and replays the commit log before it finds its port taken. */
export async function refuseOtherServer(member: Member): Promise<void> {
  const [{ address }, port] = [member.self, storagePortOf(member)];
  if (await isListening(address, port))
    throw new Error(`another server listens on ${address}, port ${port}: stop it, or set "storage_port"`);
}

/** Empties the folder for a bootstrap. Gives the place to which old data was moved, if there was any. */
export async function clearStorage(member: Member): Promise<string | undefined> {
  const storage = storageOf(member);
  if (hasData(member) && readIfThere(ownerFile(member)) !== ownerName(member))
    throw new Error(`${storage} holds data that this service did not make: adopt the node, or move the data away`);
  await refuseOtherServer(member);
  claimStorage(member);
  const parts = PARTS.filter((part) => existsSync(join(storage, part)));
  if (parts.length === 0) return undefined;
  // Part by part, and within the folder, as that may be a mount point.
  const aside = join(storage, 'set-aside', new Date().toISOString().replaceAll(':', ''));
  mkdirSync(aside, { recursive: true });
  for (const part of parts) renameSync(join(storage, part), join(aside, part));
  return aside;
}
