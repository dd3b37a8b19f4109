// Which member owns a key, and where a member keeps its keys. The server and the plugin share this.

import { hash } from 'node:crypto';
import { join } from 'node:path';

export const KEYS_FOLDER = join(process.env.MUSTER_DATA ?? '', 'keys');
export const LAYOUT_FILE = join(process.env.MUSTER_DATA ?? '', 'layout.json');

/** Rendezvous hashing: when a member comes or goes, only its own keys move. */
export function ownerOf(key, addresses) {
  const score = (address) => hash('md5', `${address} ${key}`);
  return addresses.reduce((best, address) => (score(address) > score(best) ? address : best));
}

/** A member's own copy of a key. */
export const copyUrl = (address, key) => `http://${address}:${process.env.PORT}/copies/${key}`;
