import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../support/folders.ts';
import { expectIdle, useLab } from '../support/on-hosts.ts';
import { project } from '../support/project.ts';

const HOSTS = ['db-1', 'db-2', 'db-3', 'edge-1'];
const lab = useLab(HOSTS);

test('in the PostgreSQL example, HAProxy and the URL both lead to the primary, also after its host is lost', async () => {
  const shop = project({}, { prefix: lab.enter });
  cpSync(join(ROOT, 'examples/postgres'), shop.folder, { recursive: true });
  shop.edit('provider: ssh', `provider: ssh\n  ssh: { config: ${lab.sshConfig} }`);
  for (const name of HOSTS) shop.edit(`${name}.example.net`, lab.host(name).target);
  await shop.apply();
  const { url, replica_url, password } = (await shop.json('outputs', '--show-secrets')).pg.users.shop;
  const proxy = (port) => `postgresql://shop:${password}@${lab.host('edge-1').address}:${port}/shop`;
  const ask = async (where, query) => (await lab.run(['psql', '-XqAtc', query, where])).stdout.trim();
  const write = (where) => ask(where, 'insert into visits default values returning inet_server_addr()');
  const isStandby = (where) => ask(where, 'select pg_is_in_recovery()');

  await ask(url, 'create table visits ()');
  const first = lab.host('db-1');
  expect([await write(url), await write(proxy(5432))]).toEqual([first.address, first.address]);
  await expect.poll(() => isStandby(proxy(5433))).toBe('t');
  expect(await isStandby(replica_url)).toBe('t');
  expect(await first.sh('ps -o user= -C postgres | sort -u')).toBe('postgres\n');

  await first.kill();
  await expect.poll(() => write(proxy(5432))).toMatch(/^10\./);
  expect(await write(url)).toBe(await write(proxy(5432)));
  expect(Number(await ask(url, 'select count(*) from visits'))).toBeGreaterThanOrEqual(5);

  await first.start();
  await shop.ok('repair');
  await shop.ok('status');
  expect(await shop.ok('destroy', '--yes')).toContain('the data of pg is kept on db-1');
  for (const name of HOSTS) await expectIdle(lab.host(name));
});
