import { MusterError } from '../../base/errors.ts';
import type { Replica } from '../../replication/primitives.ts';
import { readControl } from './control.ts';
import type { Member } from './member.ts';
import { readRole, writeRole } from './role.ts';
import { bytes, poll, remoteSession } from './session.ts';
import { keepSlots, memberOf, SENDERS } from './slots.ts';
import { endOfNextRecord, parseLocation } from './wal.ts';

const STUCK_MS = 1000;

const REPLAY = `select wait_event as wait, ${bytes('pg_last_wal_replay_lsn()')} as replayed,
    coalesce(${bytes('pg_last_wal_receive_lsn()')}, 0) as received
  from pg_stat_activity where backend_type = 'startup'`;

const RECEIVED = bytes('greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())');

/**
 * Waits for a standby with no source to replay all that it has. The startup process pauses between tries only with
 * the WAL receiver gone. Its first pause may come before the last records that were received, though. The receive
 * position alone would not do: after a restart it is behind the disk, and it may be in the middle of a record.
 */
function endOfReplay({ session, home }: Member, signal: AbortSignal): Promise<{ position: number } | 'stuck'> {
  let last = { replayed: -1, sinceMs: 0 };
  return poll(async () => {
    const { wait, replayed, received } = await session.row<{ wait: string; replayed: number; received: number }>(
      REPLAY,
      signal,
    );
    if (wait === 'RecoveryPause') return 'stuck';
    if (wait !== 'RecoveryRetrieveRetryInterval') return undefined;
    if (replayed >= received || endOfNextRecord(home.data, replayed) > received) return { position: replayed };
    if (replayed !== last.replayed) last = { replayed, sinceMs: performance.now() };
    // This ends its pause.
    await session.value('pg_reload_conf()', signal);
    return performance.now() - last.sinceMs > STUCK_MS ? 'stuck' : undefined;
  }, signal);
}

/** The role is written before a promotion begins, so this holds for one that is under way, and for a hung server. */
export const mayLead = ({ home, context }: Member): boolean =>
  context.server.state.pid !== null && (readRole(home).kind === 'leading' || !home.has('data/standby.signal'));

export async function detach(member: Member, signal: AbortSignal): Promise<number> {
  if (mayLead(member)) await member.restart(signal);
  for (;;) {
    await member.answers(signal);
    writeRole(member.home, { kind: 'closed' });
    await member.reload(signal);
    await keepSlots(member.session, [], signal);
    const end = await endOfReplay(member, signal);
    if (end !== 'stuck') return end.position;
    await member.restart(signal);
  }
}

/** Gives the pid of the heir's WAL sender. Writes go on meanwhile, so none of this is part of the pause. */
async function prepareHandover({ session }: Member, heir: Replica, signal: AbortSignal): Promise<number> {
  await session.query('checkpoint', signal);
  const mark = await session.value<string>('pg_current_wal_flush_lsn()', signal);
  const caughtUp = `select pid, slot_name as slot from ${SENDERS} where replay_lsn >= $1`;
  return poll(async () => {
    const senders = await session.query<{ pid: number; slot: string }>(caughtUp, signal, [mark]);
    return senders.find(({ slot }) => memberOf(slot) === heir.id)?.pid;
  }, signal);
}

/** Gives a position that only a follower with the whole log has reached. The server is left to start by itself. */
async function shutDownFor(member: Member, heir: Replica, signal: AbortSignal): Promise<number> {
  const [programs, sender] = [await member.programs(), await prepareHandover(member, heir, signal)];
  let lastRecord = 0;
  const readEnd = async () => {
    const control = await readControl(member.home, programs);
    if (control['Database cluster state'] !== 'shut down') {
      throw new MusterError('failed', `PostgreSQL on ${member.context.self.node} did not shut down cleanly`);
    }
    lastRecord = parseLocation(control['Latest checkpoint location'] ?? '');
    return undefined;
  };
  await member.whileStopped(signal, readEnd, sender);
  return lastRecord + 1;
}

export function drain(member: Member, heir: Replica, signal: AbortSignal): Promise<void> {
  return remoteSession(member.context, heir.address).during(async (other) => {
    // An heir that cannot be asked is found out while this one still leads.
    await other.value('true', signal);
    const end = mayLead(member) ? await shutDownFor(member, heir, signal) : await detach(member, signal);
    if ((await other.value<number>(RECEIVED, signal)) < end) {
      throw new MusterError('failed', `${heir.node} did not receive the last writes of ${member.context.self.node}`);
    }
  });
}
