// All that it takes to keep a sharded store whole while members come and go.

import { readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { GroupView, HookContext, Plugin } from 'muster';
import { copyUrl, KEYS_FOLDER, LAYOUT_FILE, ownerOf } from './placement.mjs';

const addressesOf = ({ members, layout }: GroupView, when: 'before' | 'after') =>
  members.filter(({ id }) => layout[when].includes(id)).map(({ address }) => address);

/** The keys here that belong elsewhere once the change is over. */
function strays({ view, self }: HookContext): [key: string, owner: string][] {
  const addresses = addressesOf(view, 'after');
  const placed = readdirSync(KEYS_FOLDER).map((key): [string, string] => [key, ownerOf(key, addresses)]);
  return placed.filter(([, owner]) => owner !== self.address);
}

/** The server reads this for each request. During a change, it writes a key to both of its owners. */
function writeLayout({ view }: HookContext): void {
  const layout = { before: addressesOf(view, 'before'), after: addressesOf(view, 'after') };
  writeFileSync(`${LAYOUT_FILE}.new`, JSON.stringify(layout));
  renameSync(`${LAYOUT_FILE}.new`, LAYOUT_FILE);
}

export default {
  joining: writeLayout,
  changing: writeLayout,

  // Every member now writes to the new owners too, so a value that is there already is the newer one.
  async configReady(context) {
    const moving = strays(context);
    for (const [key, owner] of moving) {
      const body = readFileSync(join(KEYS_FOLDER, key));
      const headers = { 'if-none-match': '*' };
      const { ok, status } = await fetch(copyUrl(owner, key), { method: 'PUT', headers, body, signal: context.signal });
      if (!ok) throw new Error(`${owner} answered ${status}`);
    }
    context.log(`handed over ${moving.length} keys`);
  },

  stable(context) {
    writeLayout(context);
    for (const [key] of strays(context)) rmSync(join(KEYS_FOLDER, key));
  },
} satisfies Plugin;
