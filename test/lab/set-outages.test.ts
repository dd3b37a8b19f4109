import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { useLab } from '../support/on-hosts.ts';
import { PATIENTLY, setOn } from '../support/sets.ts';

const lab = useLab([...'abc']);

test('a cut-off primary commits nothing on a session that was open, and ends it', async () => {
  const set = setOn(lab, 'postgres');
  await set.move('abc', { durability: 'async' });
  const endpoints = await set.endpoints();
  const writer = await set.startWriter();
  const { address, port, password } = endpoints.a;
  const commits =
    'do $$ begin loop insert into written values (gen_random_uuid()); commit; perform pg_sleep(0.05); end loop; end $$';
  const session = set.spawn(
    ...lab.host('a').enter,
    'psql',
    '-Xc',
    commits,
    `postgresql://postgres:${password}@${address}:${port}`,
  );
  await expect.poll(async () => [...(await set.keysOn('b', endpoints))].some((key) => key.length === 36)).toBe(true);

  await lab.partition(['a'], ['b', 'c', 'hub']);
  expect((await session.ended).stderr).toContain('terminating connection');
  expect(await set.answering('/primary', { from: lab.host('a').enter, endpoints })).toEqual([]);
  await writer.next(({ by }) => by !== 'a');
  await lab.heal();
  await set.expectWhole('abc', ({ by }) => by !== 'a');
  expect(await lab.host('a').sh('find /var/lib/muster -name "*.set-aside.*"')).toContain('wal.set-aside');
});

test('an outage of the cluster store demotes no healthy primary, and status still finds it', async () => {
  const set = setOn(lab, 'postgres');
  await set.move('abc', { failover_timeout: '2s' });
  const writer = await set.startWriter();
  const voters = await set.members('consensus');
  const signal = (name) => Promise.all(voters.map(({ node, pid }) => lab.host(node).sh(`kill -${name} ${pid}`)));
  await signal('STOP');
  // One follower's promise is enough to keep the other from being elected.
  await lab.partition(['a'], ['c']);
  await sleep(6000);
  expect((await writer.next()).by).toBe('a');
  expect(await set.quorum()).toMatchObject({ leader: 'a', epoch: 1 });
  await signal('CONT');
  await lab.heal();
  await expect.poll(async () => (await set.json('status')).healthy, PATIENTLY).toBe(true);
  expect([await set.expectWhole('abc'), (await set.quorum()).epoch]).toEqual(['a', 1]);
});
