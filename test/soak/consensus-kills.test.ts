import { expect, test } from 'vitest';
import { consensusOn } from '../support/consensus.ts';
import { expectIdle, useLab } from '../support/on-hosts.ts';

const HOSTS = 'abcdef';
const lab = useLab([...HOSTS]);

test('no write to etcd is lost when apply is killed at each step, and run again', async () => {
  const shop = consensusOn(lab);
  async function stumbleTo(nodes) {
    shop.plan(nodes);
    const killedAt = await shop.stumble('apply');
    await shop.expectVoters(...nodes);
    for (const other of HOSTS) if (!nodes.includes(other)) await expectIdle(lab.host(other));
    return killedAt;
  }
  expect(await stumbleTo('a')).toContain('step_started quorum consensus');
  const expectNoneMissing = await shop.keepWriting(HOSTS);
  expect(await stumbleTo('abc')).toContain('step_progress join consensus/c promoting');
  await stumbleTo('abcde');
  expect(await stumbleTo('abc')).toContain('step_started expel consensus/e');
  expect(await stumbleTo('abc'.replace(await shop.leader(), ''))).toContain('step_started switch');
  await stumbleTo('def');
  await expectNoneMissing();
}, 600_000);
