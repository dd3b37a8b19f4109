import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { MusterError, messageOf } from '../../base/errors.ts';
import { settingsText, writeAccess } from './config.ts';
import { initdb } from './copy.ts';
import { Home, INSIDE } from './home.ts';
import type { Programs } from './installation.ts';
import type { Member } from './member.ts';

/** To compute its memory, the server checks the settings against each other, loads their libraries and sets up TLS. */
async function vetSettings({ home, context }: Member, programs: Programs, scratch: Home): Promise<void> {
  scratch.makeFolder('data');
  if (home.has('data')) {
    scratch.makeFolder('data/global');
    for (const name of ['data/PG_VERSION', 'data/global/pg_control'])
      scratch.write(name, await readFile(home.path(name)));
  } else await scratch.run([...initdb(programs, 'data'), '--no-sync']);
  scratch.write('postgresql.conf', settingsText(context, {}));
  writeAccess(scratch, context);
  const where = ['-D', `${INSIDE}/data`, `--config-file=${INSIDE}/postgresql.conf`];
  await scratch.run([programs.postgres, '-C', 'shared_memory_size', ...where]).catch((error) => {
    const reasons = messageOf(error)
      .split('\n')
      .filter((line) => !/configuration file "\/proc/.test(line))
      .map((line) => line.replace(/^.*?\b(LOG|FATAL|ERROR|DETAIL|HINT): +| in file ".*$/g, ''));
    throw new MusterError('invalid', `PostgreSQL on ${context.self.node} rejects its settings: ${reasons.join('; ')}`);
  });
}

export async function vet(member: Member): Promise<void> {
  const programs = await member.programs();
  const folder = await mkdtemp(join(tmpdir(), 'muster-vet-'));
  try {
    // The home is open to all, so it is inside a folder that is not.
    await vetSettings(member, programs, new Home(join(folder, 'home'), member.home.account, member.context.env));
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
