// One member of the store. Any member answers for any key:
//   PUT /keys/KEY    GET /keys/KEY    GET /    (how many keys each member holds)

import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { copyUrl, KEYS_FOLDER, LAYOUT_FILE, ownerOf } from './placement.mjs';

const { MUSTER_ADDRESS, MUSTER_NODE, PORT } = process.env;

const readLayout = () => JSON.parse(readFileSync(LAYOUT_FILE, 'utf8'));

/** The new owner first. */
function ownersOf(key) {
  const { before, after } = readLayout();
  return [...new Set([after, before].map((addresses) => ownerOf(key, addresses)))];
}

const routes = {
  'GET health': () => '',
  'GET copies'(key) {
    if (!key) return JSON.stringify({ node: MUSTER_NODE, count: readdirSync(KEYS_FOLDER).length });
    return existsSync(join(KEYS_FOLDER, key)) ? readFileSync(join(KEYS_FOLDER, key)) : undefined;
  },
  'PUT copies'(key, value, headers) {
    const file = join(KEYS_FOLDER, key);
    if (!headers['if-none-match'] || !existsSync(file)) writeFileSync(file, value);
    return '';
  },
  async 'GET keys'(key) {
    for (const owner of ownersOf(key)) {
      const answer = await fetch(copyUrl(owner, key));
      if (answer.ok) return answer.text();
    }
  },
  async 'PUT keys'(key, body) {
    for (const owner of ownersOf(key)) {
      if (!(await fetch(copyUrl(owner, key), { method: 'PUT', body })).ok) throw new Error(`${owner} failed`);
    }
    return '';
  },
  async 'GET '() {
    const shards = await Promise.all(readLayout().after.map(async (each) => (await fetch(copyUrl(each, ''))).json()));
    const total = shards.reduce((sum, { count }) => sum + count, 0);
    return `${shards.map(({ node, count }) => `${node}  ${count} keys\n`).join('')}in all   ${total} keys\n`;
  },
};

mkdirSync(KEYS_FOLDER, { recursive: true });
createServer(async (request, response) => {
  const [, kind, key = ''] = /^\/(\w*)(?:\/([\w-]{0,200}))?$/.exec(request.url) ?? [];
  try {
    const answer = await routes[`${request.method} ${kind}`]?.(key, await text(request), request.headers);
    response.writeHead(answer === undefined ? 404 : 200).end(answer);
  } catch (error) {
    response.writeHead(500).end(`${error.message}\n`);
  }
}).listen(PORT, MUSTER_ADDRESS);
