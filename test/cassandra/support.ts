import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect } from 'vitest';
import { ROOT } from '../support/folders.ts';
import { project } from '../support/project.ts';

export const run = promisify(execFile);

export const PATIENTLY = { timeout: 600_000, interval: 200 };

/** The example, with ways to look at its ring that do not go through the driver. */
export function ring() {
  const example = (name) => [name, readFileSync(join(ROOT, 'examples/cassandra', name), 'utf8')];
  const self = project(Object.fromEntries(['muster.yaml', 'fetch.sh'].map(example)));
  const memberFile = (node, path) => join(self.state, 'cassandra/nodes', node, 'members/db', path);
  const addresses = async () => (await self.ok('outputs', 'db', 'addresses')).trim().split(/[\s,]+/);

  /** Gives the rows of the last statement. */
  async function cql(address, ...statements) {
    const client = run(join(ROOT, '.cache/cql/bin/python'), [join(ROOT, 'test/cassandra/cql.py'), address]);
    client.child.stdin.end(JSON.stringify(statements));
    return JSON.parse((await client).stdout);
  }

  return Object.assign(self, {
    cql,
    addresses,
    memberFile,
    resize: (size) => self.apply('--var', `size=${size}`),
    nodetool: async (node, ...words) => (await run(memberFile(node, 'work/nodetool'), words)).stdout,
    group: () => self.json('members', 'db'),

    /** Applies a size until a hook has failed, interrupts that, and gives the hook's error. */
    async failingToResize(size) {
      const apply = self.start('apply', '--yes', '--var', `size=${size}`);
      let hasEnded = false;
      apply.ended.then(() => (hasEnded = true));
      let error;
      const look = async () => {
        error = (await self.json('members', 'db').catch(() => ({}))).holdups?.[0]?.error;
        return Boolean(error) || hasEnded;
      };
      await expect.poll(look, PATIENTLY).toBe(true);
      if (!hasEnded) apply.signal('SIGINT');
      const { stdout, stderr } = await apply.ended;
      return error ?? stdout + stderr;
    },

    /** Makes the table `NAME.rows`, and gives what it holds. */
    async fill(address, name, factor) {
      const rows = Array.from({ length: 300 }, (_, id) => ({ id, value: `value ${id}` }));
      await cql(
        address,
        `CREATE KEYSPACE ${name} WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': ${factor}}`,
        `CREATE TABLE ${name}.rows (id int PRIMARY KEY, value text) WITH gc_grace_seconds = 0`,
        ...rows.map(({ id, value }) => `INSERT INTO ${name}.rows (id, value) VALUES (${id}, '${value}')`),
      );
      return rows;
    },

    rows: async (address, name) => (await cql(address, `SELECT * FROM ${name}.rows`)).sort((a, b) => a.id - b.id),

    /** The group is settled on these nodes, and each one's Cassandra knows them and no other. */
    async expectRing(nodes) {
      const { state, members } = await self.json('members', 'db');
      expect([state, members.map(({ node }) => node)]).toEqual(['stable', nodes]);
      const expected = members.map(({ address, facts }) => `UN ${address} ${facts.hostId}`).sort();
      for (const node of nodes) {
        const seen = async () => {
          const lines = (await self.nodetool(node, 'status')).matchAll(/^([UD?][NLJM]) +(\S+) .* ([\da-f-]{36}) /gm);
          return [...lines].map((line) => line.slice(1).join(' ')).sort();
        };
        await expect.poll(seen, PATIENTLY).toEqual(expected);
      }
    },

    /** Ends a node's agent and then its server, as a loss of power would. */
    async kill(node) {
      const status = await self.json('status');
      const { pid } = status.services[0].members.find((member) => member.node === node);
      process.kill(status.nodes.find(({ name }) => name === node).agent.pid, 'SIGKILL');
      process.kill(pid, 'SIGKILL');
    },
  });
}
