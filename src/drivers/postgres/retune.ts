import { statSync } from 'node:fs';
import { MusterError, messageOf } from '../../base/errors.ts';
import { settingsText, writeAccess } from './config.ts';
import { readControl } from './control.ts';
import { accountOf } from './home.ts';
import { findPrograms } from './installation.ts';
import type { Options } from './keys.ts';
import type { Member } from './member.ts';
import { titleOf } from './processes.ts';
import { localSession } from './session.ts';
import { updateUsers } from './users.ts';

export async function retune(member: Member, options: Options, signal: AbortSignal): Promise<boolean> {
  const { home, session } = member;
  const context = { ...member.context, options };
  await member.answers(signal);
  const programs = await findPrograms(context, home.read('data/PG_VERSION'));
  const account = accountOf(options.user, context.self.node);
  if (titleOf(context.server.state.pid ?? 0) !== programs.postgres) return false;
  if (account && account.uid !== statSync(home.data).uid) return false;

  // The view says what a reload would make of the file, so that either all the settings change or none does.
  const before = home.read('postgresql.conf') ?? '';
  home.write('postgresql.conf', settingsText(context, await readControl(home, programs)));
  let isReloadable = false;
  try {
    isReloadable = await session.value('not exists (select from pg_file_settings where error is not null)', signal);
  } finally {
    if (!isReloadable) home.write('postgresql.conf', before);
  }
  if (!isReloadable) return false;

  writeAccess(home, context);
  await member.reload(signal);
  // Some settings are tried only when a session begins.
  await localSession(home, context.port)
    .during((fresh) => fresh.value('true', signal))
    .catch(async (error) => {
      home.write('postgresql.conf', before);
      writeAccess(home, member.context);
      await member.reload(signal);
      const message = `PostgreSQL on ${context.self.node} takes no connection with these settings: ${messageOf(error)}`;
      throw new MusterError('invalid', message);
    });
  member.context = context;
  if (!(await session.value('pg_is_in_recovery()', signal))) await updateUsers(member, signal);
  return true;
}
