import { join } from 'node:path';
import { expect } from 'vitest';
import { HOOK_NAMES } from '../../src/membership/table.ts';
import { SqliteStore } from '../../src/store/sqlite.ts';
import { localPlan, project } from './project.ts';

/** It notes each call, waits while the note `hold-NODE-HOOK` exists, and fails while `fail-NODE-HOOK` does. */
const HOOK = `#!/bin/sh
call="$MUSTER_NODE-$MUSTER_HOOK"
echo "$MUSTER_NODE $MUSTER_HOOK $MUSTER_CHANGE$MUSTER_FAILED_NODE" >>"$NOTES/log"
cp "$MUSTER_VIEW" "$NOTES/view-$call"
while [ -e "$NOTES/hold-$call" ]; do sleep 0.05; done
[ ! -e "$NOTES/fail-$call" ] || { echo "$call is broken"; exit 3; }
`;

export const hooksOf = (names = HOOK_NAMES) => Object.fromEntries(names.map((name) => [name, './hook.sh']));

/** A project whose service `ring` is a peer group on the pool `app`, of `--var size` members. */
export function ringProject(ring = {}, others = {}) {
  const services = { ring: { role: 'app', hooks: hooksOf(), ...ring }, ...others };
  const shop = project({
    'muster.yaml': localPlan({ app: '${vars.size}', edge: Object.keys(others).length && 1 }, services),
    'hook.sh': HOOK,
  });
  const sized = (size) => ['--yes', '--var', `size=${size}`];
  const view = () => shop.json('members', 'ring', '--name', 'shop');
  const states = async () => {
    const { state, members } = await view();
    return [state, ...members.map((member) => `${member.node} ${member.state}`)];
  };
  return Object.assign(shop, {
    view,
    states,
    size: (size, ...more) => shop.ok('apply', ...sized(size), ...more),
    startSize: (size) => shop.start('apply', ...sized(size)),
    sizeExits: (code, size, ...more) => shop.exits(code, 'apply', ...sized(size), ...more),
    status: () => shop.json('status', '--name', 'shop'),
    hooksOn: (node) => shop.note().flatMap((line) => (line.startsWith(`${node} `) ? line.split(' ')[1] : [])),
    viewIn: (node, hook) => JSON.parse(shop.note(`view-${node}-${hook}`).join('\n')),
    agentOn: async (node) => (await shop.status()).nodes.find(({ name }) => name === node).agent.pid,
    expectStable: async (...numbers) =>
      expect(await states()).toEqual(['stable', ...numbers.map((number) => `app-${number} normal`)]),
    inStore: (use) => inStore(join(shop.state, 'shop/cluster.db'), use),
  });
}

export async function inStore(file, use) {
  const store = await SqliteStore.open(file);
  try {
    return await use(store);
  } finally {
    await store.close();
  }
}
