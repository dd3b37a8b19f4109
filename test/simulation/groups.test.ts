import { describe, expect, test } from 'vitest';
import { load } from '../support/plans.ts';
import { ownerOf } from './peers.ts';
import { enforce, expectNothingLeft } from './shop.ts';
import { CRASHED, intents, Simulation } from './simulation.ts';

const KEYS = Array.from({ length: 24 }, (_, index) => `key-${index}`);
const HOOKS = ['changing', 'joining', 'config_ready', 'stable', 'leaving', 'cleanup'];

const plans = new Map();

function ring(names, release = 1) {
  const text = `
name: shop
pools:
  app: { provider: local, names: [${[...names]}] }
  edge: { provider: local }
services:
  ring: { role: app, env: { RELEASE: ${release} }, run: serve, terminate: drain, timeout: 10s, hooks: {} }
  proxy: { role: edge, watch: ring, timeout: 10s }`;
  if (!plans.has(text)) plans.set(text, load(text));
  return plans.get(text);
}

async function founded(seed, names, plant) {
  const simulation = await Simulation.start(seed, plant);
  await simulation.run('apply', ring(names));
  const members = simulation.cloud.membersOf('ring');
  const ids = members.map(({ part }) => part.self.id);
  for (const key of KEYS) members[ids.indexOf(ownerOf(key, ids))].keys.add(key);
  return simulation;
}

const toldLast = (cloud) => cloud.log.findLast(({ what, service }) => what === 'stable' && service === 'proxy').view;

function watchersLetGoFirst({ what, service, node }, cloud) {
  const member = what === 'terminate' && service === 'ring' && cloud.machineNamed(node).members.get('ring');
  const isListed = member && toldLast(cloud).members.some(({ address }) => address === member.address);
  return isListed && `${node} was terminated while the proxy used it`;
}

/** Looks at the machines, and not at the group's own word. */
async function expectWhole(simulation, loaded, keys = KEYS) {
  const members = simulation.cloud.membersOf('ring');
  const ids = members.map(({ part }) => part.self.id).sort();
  expect(members.map(({ node }) => node).sort()).toEqual(loaded.plan.services[0].nodes);
  for (const key of keys) {
    const holders = members.filter((member) => member.keys.has(key)).map(({ part }) => part.self.id);
    expect(holders, `the holders of ${key}`).toEqual([ownerOf(key, ids)]);
  }
  expect(toldLast(simulation.cloud).layout.after.toSorted()).toEqual(ids);
  expect((await simulation.look(intents.apply(loaded), { isProbing: true })).steps).toEqual([]);
}

async function expectDestroyed(simulation) {
  const earlier = simulation.cloud.log.length;
  await simulation.run('destroy');
  await expectNothingLeft(simulation);
  expect(simulation.cloud.log.slice(earlier).filter(({ what }) => what === 'leaving')).toEqual([]);
  await simulation.clock.drive(simulation.clock.sleep(7000));
  expect(await simulation.clusterStore.list('')).toEqual([]);
}

/** After the crash, the plan may be another. */
const SCENARIOS = {
  grows: { from: 'ab', verb: 'apply', to: 'abcd' },
  shrinks: { from: 'abc', verb: 'apply', to: 'a' },
  'moves to other nodes': { from: 'a', verb: 'apply', to: 'bc' },
  'has a node replaced': { from: 'ab', verb: 'replace', node: 'a', to: 'ab' },
  'grows, and is reverted': { from: 'ab', verb: 'apply', to: 'abc', later: 'ab' },
  'shrinks, and is grown': { from: 'abc', verb: 'apply', to: 'ab', later: 'abcd' },
};

async function crashEverywhere({ from, verb, node, to, later = to }, plant) {
  for (let crashAt = 0; ; crashAt++) {
    const simulation = await founded(crashAt, from, plant);
    const breaches = enforce(simulation.cloud, [watchersLetGoFirst]);
    const hasCrashed = (await simulation.run(verb, node ?? ring(to), { crashAt })) === CRASHED;
    // The members go on by themselves, for as long as it takes an operator to come back.
    await simulation.clock.drive(simulation.clock.sleep(simulation.random() * 100));
    await simulation.run('apply', ring(later));
    await expectWhole(simulation, ring(later));
    expect(breaches, breaches.join()).toEqual([]);
    await simulation.close();
    if (!hasCrashed) return crashAt;
  }
}

test.each(Object.keys(SCENARIOS))('a group that %s keeps every key, wherever apply crashes', async (name) => {
  expect(await crashEverywhere(SCENARIOS[name])).toBeGreaterThan(20);
});

describe('the checks catch a planted bug', () => {
  const inHosts = (change) => ({
    provider: (provider, { cloud }) => ({
      ...provider,
      connect: (node) => provider.connect(node).then((host) => host && { ...host, ...change(host, cloud) }),
    }),
  });

  test('a leaver that hands nothing over', async () => {
    const plant = inHosts((_, cloud) => cloud.machineNamed('c')?.members.get('ring')?.keys.clear());
    await expect(crashEverywhere(SCENARIOS.shrinks, plant)).rejects.toThrow('the holders of');
  });

  test('a watcher that is taken to have been told', async () => {
    const plant = inHosts((host) => ({
      async agent() {
        const agent = await host.agent();
        for (const peer of agent.peers.values()) peer.place = 1000;
        return agent;
      },
    }));
    const simulation = await founded(1, 'abc');
    const breaches = enforce(simulation.cloud, [watchersLetGoFirst]);
    simulation.plant = plant;
    simulation.cloud.peers.broken.add('edge-1 stable');
    await simulation.run('apply', ring('ab'));
    expect(breaches).toEqual(['c was terminated while the proxy used it']);
  });
});

test('a replaced member goes on running until its watchers have let go', async () => {
  const simulation = await founded(1, 'ab');
  const breaches = enforce(simulation.cloud, [watchersLetGoFirst]);
  simulation.cloud.peers.broken.add('edge-1 stable');
  await expect(simulation.run('replace', 'a')).rejects.toThrow('edge-1 has been in its stable hook');
  simulation.cloud.peers.broken.clear();
  await simulation.run('repair');
  await expectWhole(simulation, ring('ab'));
  expect(breaches).toEqual([]);
});

describe('the guard on data loss', () => {
  const edited = (loaded, changes) => {
    const [service, ...others] = loaded.plan.services;
    return {
      ...loaded,
      plan: {
        ...loaded.plan,
        services: [
          { ...service, ...changes },
          ...(changes.peering === undefined && 'peering' in changes ? [] : others),
        ],
      },
    };
  };
  const plain = (names) => edited(ring(names), { datastore: true, peering: undefined });
  const stalling = (simulation, loaded, broken) => {
    simulation.cloud.peers.broken.add(broken);
    return expect(simulation.run('apply', loaded)).rejects.toThrow('no progress');
  };

  test('does not count on a newcomer that has no data yet', async () => {
    const simulation = await founded(1, 'a');
    await stalling(simulation, ring('ab'), 'a changing');
    await expect(simulation.markFailed('ring', 'a')).rejects.toMatchObject({ code: 'refused' });
    simulation.cloud.lose('a');
    await expect(simulation.run('apply', ring('ab'))).rejects.toMatchObject({ code: 'refused' });
  });

  test('covers a member that served before its group did', async () => {
    const simulation = await Simulation.start(1);
    await simulation.run('apply', plain('abc'));
    await stalling(simulation, edited(ring('abc'), { datastore: true }), 'c joining');
    await expect(simulation.run('apply', edited(ring('ab'), { datastore: true }))).rejects.toThrow('their data');
  });

  test('keeps a group whose hooks are taken away in the middle of a change', async () => {
    const simulation = await founded(1, 'ab');
    await stalling(simulation, ring('abc'), 'a config_ready');
    await expect(simulation.run('apply', plain('abc'))).rejects.toThrow('cannot stop being a peer group');
    simulation.cloud.peers.broken.clear();
    await simulation.run('apply', ring('abc'));
    await expectWhole(simulation, ring('abc'));
  });
});

test('apply names the member whose silence keeps a change from beginning', async () => {
  const simulation = await founded(1, 'ab');
  const { cloud, clock } = simulation;
  cloud.machineNamed('a').members.get('ring').peer.stopping.abort();
  await clock.drive(clock.sleep(100));
  await expect(simulation.run('apply', ring('abc'))).rejects.toThrow('at "stable": a is unreachable');
});

test('a leaver stays if the member that was to take its keys is lost', async () => {
  const simulation = await founded(1, 'ab');
  const { cloud } = simulation;
  const kept = [...cloud.machineNamed('b').members.get('ring').keys];
  cloud.peers.broken.add('a changing');
  await expect(simulation.run('apply', ring('a'))).rejects.toThrow('no progress');
  cloud.lose('a');
  cloud.peers.broken.clear();
  await simulation.run('apply', ring('a'));
  await expectWhole(simulation, ring('a'), kept);
});

describe('a change that is stuck', () => {
  const stuck = async (from, to, broken) => {
    const simulation = await founded(1, from);
    simulation.cloud.peers.broken.add(broken);
    const [node, hook] = broken.split(' ');
    await expect(simulation.run('apply', ring(to))).rejects.toThrow(`${node} has been in its ${hook} hook since`);
    return simulation;
  };

  test.each([
    ['ab', 'abc', 'c joining'],
    ['ab', 'abcd', 'd joining'],
    ['ab', 'abc', 'a changing'],
    ['ab', 'abc', 'c stable'],
    ['abc', 'ab', 'c changing'],
    ['abc', 'ab', 'c leaving'],
  ])('from %s to %s, at "%s", is reverted while the hook still fails', async (from, to, broken) => {
    const simulation = await stuck(from, to, broken);
    await simulation.run('apply', ring(from));
    await expectWhole(simulation, ring(from));
    await expectDestroyed(simulation);
  });

  test.each([
    ['ab', 'abc', 'a config_ready'],
    ['abc', 'ab', 'a config_ready'],
  ])('from %s to %s, at "%s", has what was moved moved back', async (from, to, broken) => {
    const simulation = await stuck(from, to, broken);
    const { cloud } = simulation;
    cloud.watchers.push(({ what }) => what === 'changing' && cloud.peers.broken.clear());
    await simulation.run('apply', ring(from));
    await expectWhole(simulation, ring(from));
  });

  test('loses only the newcomer that the plan no longer has', async () => {
    const simulation = await stuck('ab', 'abcd', 'd joining');
    await simulation.run('apply', ring('abc'));
    await expectWhole(simulation, ring('abc'));
  });

  test('does not hold up destroy', async () => {
    await expectDestroyed(await stuck('abc', 'ab', 'a config_ready'));
  });
});

// SEEDS=5000 runs more of them, and SEED=17 replays one.
const { SEED, SEEDS = 60 } = process.env;
const seeds = SEED ? [Number(SEED)] : Array.from({ length: Number(SEEDS) }, (_, seed) => seed);

test.each(seeds)('seed %i: edits, broken hooks, dead agents and crashes lose no key', async (seed) => {
  const simulation = await founded(seed, 'abc');
  const { cloud, random } = simulation;
  const pick = (choices) => choices[Math.floor(random() * choices.length)];
  const edit = () => ring(pick(['a', 'ab', 'abc', 'abcd', 'bcde', 'e']), pick([1, 1, 2]));
  const meantForUser = (error) => {
    if (error.name !== 'MusterError') throw error;
  };
  let kept = KEYS;
  // What a member holds once it is given up is lost, and nothing else may be.
  const giveUp = (member) => {
    kept = kept.filter((key) => !member?.keys?.has(key));
  };

  for (let turn = 0; turn < 6; turn++) {
    const machine = pick([...cloud.machines.values()]);
    const member = machine?.members.get('ring');
    const damage = pick(['hook', 'hook', 'agent', 'mend', 'mend', 'loss', 'mark', 'none']);
    if (damage === 'hook') cloud.peers.broken.add(`${pick([...'abcde'])} ${pick(HOOKS)}`);
    if (damage === 'mend') cloud.peers.broken.clear();
    if (damage === 'agent' && machine) machine.agent = 'stopped';
    if (damage === 'loss' && machine) cloud.lose(machine.name);
    if (damage === 'mark' && member) await simulation.markFailed('ring', machine.name).catch(meantForUser);
    if (damage === 'loss' || damage === 'mark') giveUp(member);
    const [verb, argument] = random() < 0.7 ? ['apply', edit()] : pick([['repair'], ['replace', pick([...'abc'])]]);
    await simulation.run(verb, argument, { crashAt: Math.floor(random() * 150) }).catch(meantForUser);
  }

  cloud.peers.broken.clear();
  const last = edit();
  // If every member is lost there is nothing left to keep, and the plan is refused until that is accepted.
  const options = { acceptDataLoss: kept.length === 0 ? ['ring'] : [] };
  await simulation.run('apply', last, options);
  await expectWhole(simulation, last, kept);
  await expectDestroyed(simulation);
  await simulation.close();
});
