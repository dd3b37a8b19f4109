// What becomes of one key. Every write names the version that it replaces, so a client's write in between wins.

import { digestBytes } from '../../base/digest.ts';
import type { Client, Item, Listed } from './client.ts';
import type { Receipt } from './receipts.ts';

const digestOf = ({ flags, value }: Item): string => `${flags} ${digestBytes(value)}`;

/** Whether the owner still has the value that it was given, under whatever version. */
const isCopy = (theirs: Item, receipt?: Receipt): boolean =>
  receipt?.copyVersion !== undefined && digestOf(theirs) === receipt.digest;

/** Brings the owner up to date with the key, or with its absence, and gives the receipt if the key is still here. */
export async function offer(
  server: Client,
  owner: Client,
  listed: Listed,
  earlier?: Receipt,
): Promise<Receipt | undefined> {
  const { key, expiry, sizeBytes } = listed;
  const ours = await server.get(key);
  if (!ours) {
    const theirs = earlier && (await owner.get(key));
    if (theirs && isCopy(theirs, earlier)) await owner.remove(key, theirs.version);
    return undefined;
  }
  const [version, digest] = [ours.version, digestOf(ours)];
  if (earlier?.digest === digest && earlier.expiry === expiry) return { ...earlier, version };
  const copyVersion = await place(owner, key, ours, earlier);
  return { key, version, expiry, sizeBytes, digest, owner: owner.address, ownerRun: owner.stats.run, copyVersion };
}

/** Gives the version under which the owner now has this item, if it does. */
async function place(owner: Client, key: string, ours: Item, earlier?: Receipt): Promise<string | undefined> {
  // A conditional store alone would not do: one that finds no room deletes the value that is there.
  const theirs = await owner.get(key);
  if (!theirs || theirs.version === earlier?.copyVersion) return owner.store(key, ours, theirs?.version);
  // An equal value is as good as a copy: a client wrote to both, or a kill came before the receipt was saved.
  if (theirs.flags === ours.flags && theirs.value.equals(ours.value)) return theirs.version;
  // Either the server moved the copy, which is now stale, or a client has just written that value. A miss suits both.
  if (isCopy(theirs, earlier)) await owner.remove(key, theirs.version);
  return undefined;
}

/**
 * Undoes an offer. The copy is withdrawn: if it were handed back, it could undo a deletion here. What a client wrote
 * in its place is fetched, since an offer of that would lose to the older value here.
 */
export async function recall(server: Client, holder: Client, receipt: Receipt): Promise<void> {
  const { key } = receipt;
  const theirs = await holder.get(key);
  if (!theirs) return;
  if (isCopy(theirs, receipt)) return holder.remove(key, theirs.version);
  const ours = await server.get(key);
  if (ours && digestOf(ours) === receipt.digest) await server.store(key, theirs, ours.version);
}
