import assert from 'node:assert';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { run } from './lab/command.ts';

const inCheckout = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/**
 * An outside client of an etcd that Muster runs. `tls` is `{ ca, cert, key }` in PEM, and its files go under `parent`.
 * `enter` goes before each command, as `lab.enter` does.
 */
export function etcdClient({ tls, endpoints, parent, enter = [] }) {
  const folder = mkdtempSync(join(parent, 'client-'));
  const flags = Object.entries({ cacert: tls.ca, cert: tls.cert, key: tls.key }).map(([name, text]) => {
    writeFileSync(join(folder, name), text);
    return `--${name}=${join(folder, name)}`;
  });
  const client = {
    /** The same client, of other members. */
    at: (others) => etcdClient({ tls, endpoints: others, parent, enter }),
    try: (...words) =>
      run([...enter, 'etcdctl', `--endpoints=${endpoints.map((each) => `https://${each}`)}`, ...flags, ...words]),
    async ctl(...words) {
      const { code, stdout, stderr } = await client.try(...words);
      assert.equal(code, 0, stderr);
      return stdout.trim();
    },
    keys: async (prefix) => (await client.ctl('get', '--prefix', '--keys-only', prefix)).split('\n').filter(Boolean),
    async members() {
      const rows = (await client.ctl('member', 'list')).split('\n').map((line) => line.split(', '));
      const members = rows.map(([id, , name, url, , learner]) => ({ id, name, url, isLearner: learner === 'true' }));
      return members.sort((a, b) => a.name.localeCompare(b.name));
    },
    startWriter() {
      writeFileSync(join(folder, 'access.json'), JSON.stringify({ endpoints, prefix: '', tls }));
      return startWriter(enter, join(folder, 'access.json'));
    },
  };
  return client;
}

export const tlsIn = (outputs) => ({ ca: outputs.ca_cert, cert: outputs.client_cert, key: outputs.client_key });

async function startWriter(enter, accessFile) {
  const script = ['node_modules/.bin/tsx', 'test/support/etcd-writer.ts'].map(inCheckout);
  const [program, ...words] = [...enter, ...script, accessFile];
  const child = spawn(program, words, { stdio: ['pipe', 'pipe', 'inherit'] });
  const [lines, exit, acknowledged] = [createInterface(child.stdout), once(child, 'exit'), []];
  lines.on('line', (line) =>
    acknowledged.push({ key: `written/${line.split(' ')[0]}`, ms: Number(line.split(' ')[1]) }),
  );
  const next = () => Promise.race([once(lines, 'line'), exit.then(() => assert.fail('the writer has stopped'))]);
  await next();
  return {
    /** Waits for one more write, and gives the keys of all that were acknowledged by then. */
    async keys() {
      await next();
      return acknowledged.map(({ key }) => key);
    },
    /** The longest time between two acknowledgements, from before `work` begins until after it has ended. */
    async longestPauseMs(work) {
      await next();
      const first = acknowledged.length;
      await work();
      await next();
      return Math.max(...acknowledged.slice(first).map(({ ms }, index) => ms - acknowledged[first + index - 1].ms));
    },
    async stop() {
      child.stdin.end();
      await exit;
    },
  };
}
