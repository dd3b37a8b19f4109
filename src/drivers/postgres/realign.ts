import { MusterError } from '../../base/errors.ts';
import type { Realignment } from '../../replication/primitives.ts';
import { until } from '../until.ts';
import { writeAccess } from './config.ts';
import { reseed, rewind, UNSETTLED } from './copy.ts';
import { detach } from './detach.ts';
import { findPrograms } from './installation.ts';
import { writeMark } from './lead.ts';
import type { Member } from './member.ts';
import type { Following } from './role.ts';
import { remoteSession, type Session } from './session.ts';
import { STREAMS } from './sight.ts';
import { isStranded } from './stranded.ts';

const LEADER_POLL_MS = 100;

const LEADER = `select system_identifier::text as "dataId", current_setting('server_version_num')::int / 10000 as major
  from pg_control_system(), pg_replication_slots where slot_name = $1 and not pg_is_in_recovery()`;

/** A slot that has lost its log is of no more use. Only the leader's own agent may add one that is not there. */
const RENEW_SLOT = `select pg_drop_replication_slot(slot_name), pg_create_physical_replication_slot(slot_name, true)
  from pg_replication_slots where slot_name = $1 and wal_status = 'lost'`;

/** pg_rewind needs data that was shut down cleanly, with all its log replayed. Undefined if its server cannot do that. */
async function endOfOwnLog(member: Member, signal: AbortSignal): Promise<number | undefined> {
  const { home, context, session } = member;
  const isHopeless = () => context.server.state.crashes > 1;
  if (!home.has('data') || home.has(UNSETTLED) || isHopeless()) return undefined;
  if (!context.server.state.pid) await member.start();
  await until(async () => isHopeless() || session.value<boolean>('true', signal), signal);
  return isHopeless() ? undefined : detach(member, signal);
}

async function catchUp(member: Member, leader: Session, source: Following, signal: AbortSignal): Promise<void> {
  const { home, session, context } = member;
  const mark = await writeMark(leader, signal);
  await member.answers(signal);
  home.remove(UNSETTLED);
  home.flush();
  const progress = `select ${STREAMS} as "isStreaming", pg_last_wal_replay_lsn() >= $2 as "isThere"`;
  await until(async () => {
    const now = await session.row<{ isStreaming: boolean; isThere: boolean }>(progress, signal, [source.slot, mark]);
    if (!now.isStreaming && (await isStranded(member, session, leader, source.slot, signal))) {
      throw new MusterError('failed', `the leader dropped log that the new copy on ${context.self.node} needs`);
    }
    return now.isStreaming && now.isThere;
  }, signal);
}

interface Goal {
  source: Following;
  dataId: string;
  how: Realignment;
}

export function realign(member: Member, { source, dataId, how }: Goal, signal: AbortSignal): Promise<void> {
  const { home, context } = member;
  return remoteSession(context, source.address).during(async (leader) => {
    const ask = () => leader.row<{ dataId: string; major: number }>(LEADER, signal, [source.slot]);
    const found = await until(ask, signal, LEADER_POLL_MS);
    if (found.dataId !== dataId)
      throw new MusterError('failed', `the server at ${source.address} has another set's data`);
    const programs = await findPrograms(context, String(found.major));
    const end = how === 'rewind' ? await endOfOwnLog(member, signal) : undefined;
    await member.whileStopped(signal, async () => {
      home.makeFolder('socket');
      writeAccess(home, context);
      await leader.query(RENEW_SLOT, signal, [source.slot]);
      const isRewound = end !== undefined && (await rewind(member, { leader, source, end }, signal));
      if (!isRewound) await reseed(member, programs, source, signal);
      return source;
    });
    await catchUp(member, leader, source, signal);
  });
}
