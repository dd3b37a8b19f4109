import { expect, test } from 'vitest';
import { Hearing } from '../../src/replication/hearing.ts';

const members = [...'abc'].map((id) => ({ id, node: id, address: id }));
const quorums = [{ voters: [...'bc'], needed: 1 }];
const charter = { epoch: 1, leader: 'a', members, quorums, policy: { timeoutMs: 3000 } };

/** The leader's, in an agent that has just started. */
function started() {
  let nowMs = 0;
  const hearing = new Hearing({ now: () => nowMs }, 'a');
  hearing.adopt(charter);
  function after(ms) {
    for (const endMs = nowMs + ms; nowMs < endMs; nowMs += 100) hearing.now();
    return hearing.senses(false);
  }
  return { hearing, after };
}

test('an agent that is slow to make its first connections does not give up the lead', () => {
  const { after } = started();
  expect(after(6000)).toMatchObject({ isIsolated: false, isStalled: false });
  expect(after(3100)).toMatchObject({ isIsolated: true, isStalled: true });
});

test('once it has been in touch, it has only the usual time', () => {
  const { hearing, after } = started();
  hearing.hear({ id: 'b', epoch: 1, isLeading: false, doubts: false }, hearing.now());
  hearing.see({ isLeading: true, position: 0, followers: {} });
  expect(after(3100)).toMatchObject({ isIsolated: true, isStalled: true });
});
