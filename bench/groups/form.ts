import assert from 'node:assert';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { group } from '../../src/join/group.ts';
import { SqliteStore } from '../../src/store/sqlite.ts';
import { atMost, under } from '../support/report.ts';

const MEMBERS = 250;
const PROCESSES = 5;
const SCRIPT = fileURLToPath(new URL('members.mjs', import.meta.url));

async function withStore(file, use) {
  const store = await SqliteStore.open(file);
  return use(store).finally(() => store.close());
}

async function formGroup({ folder }) {
  const [file, count] = [join(folder, 'groups.db'), MEMBERS / PROCESSES];
  const startMs = performance.now();
  const children = Array.from({ length: PROCESSES }, (_, index) =>
    spawn(process.execPath, [SCRIPT, file, index * count, count], { stdio: ['pipe', 'pipe', 'inherit'] }),
  );
  const exits = children.map((child) => once(child, 'exit'));
  try {
    await Promise.race([Promise.all(children.map(({ stdout }) => once(stdout, 'data'))), ...exits]);
    const elapsedMs = performance.now() - startMs;
    const { state, members } = await group({ store: file, clusterKey: 'bench', group: 'ring' }).members();
    assert.deepEqual([state, members.length], ['stable', MEMBERS]);
    // Every transaction takes the next revision. A lease takes none, and each member has one.
    const transactions = (await withStore(file, (store) => store.transact({ writes: [] }))) - 1;
    return { form: elapsedMs, 'writes each': transactions / MEMBERS + 1 };
  } finally {
    for (const { stdin } of children) stdin.end();
    await Promise.all(exits);
  }
}

/** The transactions that the members need, one after another on one connection. */
const writeAlone = ({ folder }) =>
  withStore(join(folder, 'floor.db'), async (store) => {
    const startMs = performance.now();
    for (let index = 0; index < 6 * MEMBERS; index++) {
      await store.transact({ writes: [{ put: `key-${index % MEMBERS}`, value: 'x'.repeat(150) }] });
    }
    return performance.now() - startMs;
  });

export const form = {
  title: `${MEMBERS} members in ${PROCESSES} processes form a group by themselves, against their writes alone`,
  rounds: 5,
  contenders: [
    {
      name: 'form',
      tool: 'muster',
      run: formGroup,
      targetMs: under(10_000),
      figures: [{ name: 'writes each', unit: 'writes', target: atMost(10) }],
    },
    { name: 'writes alone', tool: 'muster', run: writeAlone },
  ],
  ratios: [{ of: 'form', to: 'writes alone' }],
};
