import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { describe, expect, test } from 'vitest';
import { ringProject } from '../support/groups.ts';

const NAME = ['--name', 'shop'];
const isRunning = (shop, pid) => shop.processes().some((each) => each.pid === pid);

describe('a change that is stuck in a failing hook', () => {
  async function stuck(from, to, call) {
    const shop = ringProject({ timeout: '1s' });
    await shop.size(from);
    shop.takeLog();
    shop.touch(`fail-${call}`);
    return Object.assign(shop, { printed: await shop.sizeExits(1, to) });
  }

  test('is reported by apply and status, and goes on once the cause is mended, as the same change', async () => {
    const shop = await stuck(2, 3, 'app-2-config_ready');
    const report =
      /app-2 has been in its config_ready hook since 20\S+Z, which has failed \d+ times: it exited with code 3\n +\| app-2-config_ready is broken/;
    expect(shop.printed).toMatch(report);
    expect(await shop.exits(1, 'status', ...NAME)).toMatch(report);
    expect(await shop.states()).toEqual([
      'joining, resyncing',
      'app-1 normal',
      'app-2 normal, config changed',
      'app-3 normal',
    ]);
    shop.remove('fail-app-2-config_ready');
    await expect.poll(shop.status).toMatchObject({ healthy: true });
    const tries = shop.note().filter((line) => line.startsWith('app-2 config_ready'));
    expect([tries.length > 2, new Set(tries).size]).toEqual([true, 1]);
  });

  test('gets a mended hook from the plan, on a leaver too', async () => {
    const shop = await stuck(3, 2, 'app-3-leaving');
    shop.edit('"leaving": "./hook.sh"', '"leaving": "echo mended >>\\"$NOTES/log\\""');
    await shop.size(2);
    expect(shop.note()).toContain('mended');
    await shop.expectStable(1, 2);
  });

  test('is undone by reverting the plan, with no data moved', async () => {
    const shop = await stuck(2, 3, 'app-3-joining');
    await shop.size(2);
    await shop.expectStable(1, 2);
    expect(shop.hooksOn('app-2')).toEqual(['changing', 'stable']);
  });

  test('is ended by mark-failed, which needs consent for a member that is alive', async () => {
    const shop = await stuck(3, 4, 'app-2-changing');
    expect(await shop.exits(3, 'mark-failed', 'ring', 'app-2', ...NAME)).toContain('still has a heartbeat');
    await shop.ok('mark-failed', 'ring', 'app-2', '--yes', ...NAME);
    await shop.expectStable(1, 3, 4);
    expect((await shop.json('history', ...NAME)).steps.at(-1)).toMatchObject({ verb: 'mark-failed', node: 'app-2' });
  });
});

test('a hook is killed with its children at its timeout, and tried again', async () => {
  const hang = '[ -e "$NOTES/tried" ] || { : >"$NOTES/tried"; setsid sleep 1001 & trap "" TERM; sleep 1001; }';
  const shop = ringProject({ timeout: '500ms', hooks: { joining: hang } });
  await shop.size(1);
  expect(await shop.ok('logs', ...NAME)).toContain('joining failed: timed out after 500ms');
  expect(shop.processes().filter(({ command }) => command.includes('1001'))).toEqual([]);
});

test('a failing stable hook fails apply, also when it comes by an edit', async () => {
  const shop = ringProject({ timeout: '200ms' });
  await shop.size(1);
  shop.edit('"stable": "./hook.sh"', '"stable": "echo no; false"');
  expect(await shop.sizeExits(1, 1)).toContain('app-1 has been in its stable hook');
});

test('an agent that restarts in a change ends the hook that was running, and resumes with the same id', async () => {
  const shop = ringProject();
  await shop.size(2);
  shop.touch('hold-app-1-config_ready');
  const apply = shop.startSize(1);
  const calls = () => shop.note().filter((line) => line.startsWith('app-1 config_ready 2-'));
  await expect.poll(calls).toHaveLength(1);
  apply.signal('SIGKILL');
  process.kill(await shop.agentOn('app-1'), 'SIGKILL');
  const hooks = () => shop.processes().filter(({ command }) => command === '/bin/sh ./hook.sh');
  await expect.poll(hooks).toHaveLength(1);
  const [orphan] = hooks();

  const repair = shop.start('repair', '--yes', ...NAME);
  await expect.poll(calls).toHaveLength(2);
  expect([isRunning(shop, orphan.pid), new Set(calls()).size]).toEqual([false, 1]);
  shop.remove('hold-app-1-config_ready');
  expect((await repair.ended).code).toBe(0);
  await shop.expectStable(1);
});

test('a member that was marked failed and is alive stops serving, and stays out until apply makes a new one', async () => {
  const shop = ringProject({ run: 'sleep 1000' });
  await shop.size(3);
  const { pid } = (await shop.status()).services[0].members[2];
  const [agent, { id }] = [await shop.agentOn('app-3'), (await shop.view()).members[2]];
  process.kill(agent, 'SIGSTOP');
  await shop.ok('mark-failed', 'ring', 'app-3', '--yes', ...NAME);
  await shop.expectStable(1, 2);
  process.kill(agent, 'SIGCONT');
  await expect.poll(() => shop.hooksOn('app-3').at(-1)).toBe('fenced');
  expect(isRunning(shop, pid)).toBe(false);

  process.kill(agent, 'SIGKILL');
  await expect.poll(() => isRunning(shop, agent)).toBe(false);
  shop.spawn('sh', join(shop.state, 'shop/nodes/app-3/agent/start'));
  await expect.poll(() => shop.hooksOn('app-3').slice(-2)).toEqual(['fenced', 'fenced']);
  expect((await shop.status()).services[0].members[2]).toMatchObject({ state: 'down', pid: null });
  await shop.expectStable(1, 2);

  await shop.exits(3, 'repair', ...NAME);
  await shop.size(3);
  await shop.expectStable(1, 2, 3);
  expect((await shop.view()).members[2].id).not.toBe(id);
});

test('a member whose machine is gone is marked failed and cleaned up after, before its successor joins', async () => {
  const shop = ringProject({ datastore: true });
  await shop.size(3);
  shop.takeLog();
  shop.loseMachine('app-1');
  await shop.exits(3, 'repair', '--yes', ...NAME);
  await shop.ok('repair', '--accept-data-loss=ring', ...NAME);
  await shop.expectStable(1, 2, 3);
  const removal = ['changing', 'config_ready', 'cleanup', 'stable'];
  expect(shop.hooksOn('app-2')).toEqual([...removal, 'changing', 'config_ready', 'stable']);
});

test('a view that cannot be parsed stops the members, is never overwritten, and leaves the servers running', async () => {
  const shop = ringProject({ run: 'sleep 1000' });
  await shop.size(2);
  const entry = await shop.inStore(async (store) =>
    (await store.list('')).find(({ key }) => key.includes('/members/')),
  );
  const put = (value) => shop.inStore((store) => store.transact({ writes: [{ put: entry.key, value }] }));
  await put('{"state": "norm');
  const error = `the stored view cannot be parsed at ${entry.key}: it is not JSON`;
  const stopped = { state: 'ready', detail: error, pid: expect.any(Number) };
  await expect.poll(async () => (await shop.status()).services[0].members).toMatchObject([stopped, stopped]);
  for (const words of [
    ['members', 'ring'],
    ['mark-failed', 'ring', 'app-1'],
    ['apply', '--var', 'size=3'],
    ['apply', '--var', 'size=1'],
  ]) {
    expect(await shop.exits(1, ...words, '--yes', ...NAME)).toContain(error);
  }
  expect((await shop.inStore((store) => store.get(entry.key))).value).toBe('{"state": "norm');

  await put(entry.value);
  await shop.size(3);
  await shop.expectStable(1, 2, 3);
  await put('[]');
  await shop.ok('destroy', '--yes', ...NAME);
  expect(shop.processes()).toEqual([]);
});

test('a lost store is unreachable and never a new cluster, until its members are adopted', async () => {
  const shop = ringProject();
  await shop.size(3);
  shop.takeLog();
  const folder = join(shop.state, 'shop');
  for (const name of readdirSync(folder)) if (name.startsWith('cluster.db')) rmSync(join(folder, name));
  expect(await shop.exits(1, 'mark-failed', 'ring', 'app-1', ...NAME)).toContain('the cluster store is unreachable');
  expect((await shop.run('apply', '--yes', '--var', 'size=2')).stderr).toMatch(/--accept-data-loss|--adopt ring/);
  expect((await shop.run('apply', '--yes', '--var', 'size=3')).stderr).toContain('muster apply --adopt ring');
  expect(await shop.exits(3, 'replace', 'app-1', '--yes', ...NAME)).toContain('Not started: ');
  await shop.size(3, '--adopt', 'ring');
  await shop.expectStable(1, 2, 3);
  expect(shop.note().join()).not.toMatch(/joining|config_ready|leaving/);
});

test.each([
  [2, 'app-3', ['changing', 'config_ready', 'leaving']],
  [4, 'app-4', ['joining', 'config_ready']],
])('adopting 3 members with a plan for %i moves the data of %s', async (size, node, hooks) => {
  const shop = ringProject({ datastore: true });
  await shop.size(3);
  await shop.inStore((store) => store.transact({ writes: [{ deletePrefix: '' }] }));
  shop.takeLog();
  await shop.size(size, '--adopt', 'ring');
  expect(shop.hooksOn(node).filter((hook) => !hook.startsWith('sta'))).toEqual(hooks);
  expect([shop.hooksOn('app-1').includes('joining'), (await shop.view()).members.length]).toEqual([false, size]);
});

test('a cluster that Muster did not make is adopted whole', async () => {
  const shop = ringProject();
  await shop.size(2, '--adopt', 'ring');
  await shop.expectStable(1, 2);
  expect(shop.hooksOn('app-1')).toEqual(['startup', 'stable']);
});

test('members reload a store that is restored in place', async () => {
  const shop = ringProject();
  await shop.size(2);
  const [file, copy] = [join(shop.state, 'shop/cluster.db'), join(shop.notes, 'copy.db')];
  const copyStore = async (from, to) => {
    const database = new Database(from);
    await database.backup(to).finally(() => database.close());
  };
  await copyStore(file, copy);
  await shop.size(3);
  await shop.size(2);
  await copyStore(copy, file);
  await shop.size(1);
  await shop.expectStable(1);
});

test('mark-failed frees a hook that hangs on the dead member', async () => {
  const shop = ringProject({ hooks: { config_ready: 'grep -q \'"error"\' "$MUSTER_VIEW" || sleep 1000' } });
  const apply = shop.startSize(2);
  await expect.poll(() => shop.processes().filter(({ command }) => command === 'sleep 1000')).toHaveLength(2);
  await shop.ok('mark-failed', 'ring', 'app-2', '--yes', ...NAME);
  await shop.expectStable(1);
  await apply.ended;
});

test('a leaver that is taken back gets the edit that it missed', async () => {
  const shop = ringProject({
    timeout: '1s',
    env: { WORD: 'old' },
    run: 'echo $WORD >"$NOTES/$MUSTER_NODE"; exec sleep 1000',
  });
  await shop.size(2);
  shop.edit('"old"', '"new"');
  shop.touch('fail-app-1-changing');
  await shop.sizeExits(1, 1);
  await shop.size(2);
  expect([shop.note('app-1'), shop.note('app-2')]).toEqual([['new'], ['new']]);
});

test('a secret that a hook prints reaches neither the cluster store nor a report', async () => {
  const boot = `echo hunter$((1 + 1))-made >made; echo "{\\"made\\": {\\"secret\\": \\"$(cat made)\\"}}" >"$MUSTER_OUTPUT"`;
  const env = { TOKEN: { secret: 'hunter2-token' } };
  const shop = ringProject({
    env,
    timeout: '200ms',
    boot,
    hooks: { joining: 'echo "with $TOKEN $(cat made)"; false' },
  });
  const printed = (await shop.sizeExits(1, 1)) + JSON.stringify(await shop.view()) + (await shop.ok('logs', ...NAME));
  const stored = ['', '-wal'].map((end) => readFileSync(join(shop.state, `shop/cluster.db${end}`), 'latin1')).join();
  expect(stored).toContain('with [secret] [secret]');
  expect(printed + stored).not.toContain('hunter2');
});
