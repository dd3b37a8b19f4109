import assert from 'node:assert';
import { under } from '../support/report.ts';
import { TOOLS } from '../support/tools.ts';
import { withGroup } from './deployment.ts';

const applying =
  (role, size) =>
  ({ folder, execute }) =>
    withGroup(folder, async ({ env, json }) => {
      const elapsedMs = await execute([TOOLS.muster, 'apply', '--yes', '--var', `role=${role}`], { env });
      const { state, members } = json('members', 'ring');
      assert.deepEqual([state, ...members.map((member) => member.state)], ['stable', ...Array(size).fill('normal')]);
      return elapsedMs;
    });

export const grow = {
  title: 'an apply that takes a peer group from 3 members to 4, against one that changes nothing',
  rounds: 7,
  contenders: [
    { name: '3 to 4', tool: 'muster', run: applying('ring', 4), targetMs: under(1000) },
    { name: 'no change', tool: 'muster', run: applying('spare', 3) },
  ],
  ratios: [{ of: '3 to 4', to: 'no change' }],
};
