// Rounds of faults against a replica set on three lab hosts, under a client that keeps writing.

import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { seededRandom } from '../simulation/clock.ts';
import { PATIENTLY, setOn } from './sets.ts';

const HOSTS = [...'abc'];
/** Twice the default `failover_timeout`. */
const OUTLAST_MS = 6000;
/** What Valkey's append-only file may lack after a power cut. */
const UNSYNCED_MS = 2000;

export const CHAOS_HOSTS = Object.fromEntries(HOSTS.map((name) => [name, { systemd: true }]));

/** Each gets the round, and returns once it has been undone. */
const FAULTS = {
  async 'process kill'({ set, host, leader, nextWrite }) {
    await host.sh(`kill -9 ${(await set.memberOn(leader)).pid}`);
    await nextWrite();
  },

  async 'host loss'({ host, successorsWrite, dally }) {
    await host.kill();
    await successorsWrite();
    await dally();
    await host.start();
  },

  async partition({ set, lab, driver, host, leader, successorsWrite, dally }) {
    const [stranded, endpoints] = [await set.startWriter({ from: host.enter }), await set.endpoints()];
    await lab.partition([leader], [...HOSTS.filter((name) => name !== leader), 'hub']);
    const cutMs = Date.now();
    await successorsWrite();
    await expect.poll(() => set.answering('/primary', { from: host.enter, endpoints })).toEqual([]);
    await dally();
    await lab.heal();
    await stranded.next(({ by }) => by !== leader);
    await stranded.stop();
    const late = stranded.acknowledged.filter(({ by, sentMs }) => by === leader && sentMs > cutMs);
    if (driver !== 'tarantool') expect(late).toEqual([]);
  },

  async 'paused leader'({ host, successorsWrite, dally }) {
    await host.pause();
    await successorsWrite();
    await dally();
    await host.resume();
  },

  async 'agent kill'({ host, expectNoFailover }) {
    await host.sh('systemctl kill --kill-whom=main -s KILL "muster-*" && systemctl stop "muster-*"');
    await expectNoFailover(() => host.sh('systemctl start --all "muster-*"'));
  },

  async 'cluster-store outage'({ set, lab, expectNoFailover }) {
    const members = await set.members('consensus');
    const signal = (name) => Promise.all(members.map(({ node, pid }) => lab.host(node).sh(`kill -${name} ${pid}`)));
    await signal('STOP');
    await expectNoFailover(() => signal('CONT'));
  },

  async 'restart of everything'({ lab, leader, nextWrite, shuffled }) {
    await Promise.all(HOSTS.map((name) => lab.host(name).kill()));
    await Promise.all(shuffled(HOSTS).map((name) => lab.host(name).start()));
    expect((await nextWrite()).by).toBe(leader);
  },
};

/** The writes of a round that the driver's page does not promise. `copied` are the keys that a follower had before it. */
const MAY_BE_LOST = {
  postgres: () => false,
  valkey: ({ ms }, { fault, beganMs, resumedMs }) =>
    fault === 'restart of everything' && ms > beganMs - UNSYNCED_MS && ms < resumedMs,
  tarantool: ({ key, by }, { leader, successor, copied }) => by === leader && successor !== leader && !copied.has(key),
};

/** Each run of seven rounds has every fault once, in an order that the seed gives. The first run has `skipped` fewer. */
export async function runChaos(lab, driver, options) {
  const set = setOn(lab, driver);
  await set.move(HOSTS);
  // The lab is gone by the time that the test has finished.
  await playRounds(set, lab, driver, options).catch(async (error) => {
    console.log(await set.account());
    throw error;
  });
}

async function playRounds(set, lab, driver, { rounds, seed, skipped = 0 }) {
  const random = seededRandom(seed);
  const shuffled = (items) =>
    items
      .map((item) => [random(), item])
      .sort(([a], [b]) => a - b)
      .map(([, item]) => item);
  const writer = await set.startWriter();
  const nextWrite = (isWanted = () => true) => {
    const sinceMs = Date.now();
    const served = writer.next((write) => write.sentMs > sinceMs && isWanted(write));
    const late = sleep(60_000, undefined, { ref: false }).then(() => expect.fail('no write was acknowledged in 60 s'));
    return Promise.race([served, late]);
  };
  const excused = new Set();
  const queue = shuffled(Object.keys(FAULTS)).slice(0, Object.keys(FAULTS).length - skipped);
  for (let number = 1; number <= rounds; number++) {
    if (queue.length === 0) queue.push(...shuffled(Object.keys(FAULTS)));
    const fault = queue.pop();
    const { leader, epoch } = await set.quorum();
    const copied = await set.keysOn(HOSTS.find((name) => name !== leader));
    const dally = () => sleep(random() * 2000);
    await dally();
    const beganMs = Date.now();
    await FAULTS[fault]({
      ...{ set, lab, driver, leader, host: lab.host(leader), nextWrite, dally, shuffled },
      successorsWrite: () => nextWrite(({ by }) => by !== leader),
      async expectNoFailover(undo) {
        await sleep(OUTLAST_MS);
        expect((await nextWrite()).by).toBe(leader);
        await undo();
        await expect.poll(set.quorum, PATIENTLY).toMatchObject({ healthy: true, leader, epoch });
      },
    });
    const { ms: resumedMs } = await nextWrite();
    await expect.poll(async () => (await set.json('status')).healthy, PATIENTLY).toBe(true);
    const successor = await set.leader();
    const round = { fault, leader, successor, copied, beganMs, resumedMs };
    for (const write of set.acknowledged()) if (MAY_BE_LOST[driver](write, round)) excused.add(write.key);
    await set.expectWhole(HOSTS, ({ key }) => !excused.has(key));
    console.log(`${driver}, seed ${seed}, round ${number}: ${fault}, ${leader} -> ${successor}`);
  }
  const stored = await set.keysOn(await set.leader());
  const lost = [...excused].filter((key) => !stored.has(key)).length;
  console.log(`${driver}: ${set.acknowledged().length} writes were acknowledged, and ${lost} unpromised ones lost`);
}
