import { statSync } from 'node:fs';
import { settingsText, writeAccess } from './config.ts';
import { readControl } from './control.ts';
import { accountOf } from './home.ts';
import { findPrograms } from './installation.ts';
import type { Options } from './keys.ts';
import type { Member } from './member.ts';
import { titleOf } from './processes.ts';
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

  member.context = context;
  writeAccess(home, context);
  await member.reload(signal);
  if (!(await session.value('pg_is_in_recovery()', signal))) await updateUsers(member, signal);
  return true;
}
