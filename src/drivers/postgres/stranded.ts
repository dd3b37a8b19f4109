import type { Member } from './member.ts';
import { bytes, type Session } from './session.ts';
import { historiesIn, historyName, isSegment, parseLocation, segmentOf, timelineOf } from './wal.ts';

const LEADER = `select wal_status = 'lost' as "isLost", pg_walfile_name(pg_current_wal_lsn()) as current,
    array(select name from pg_ls_waldir()) as files, pg_size_bytes(current_setting('wal_segment_size'))::float8 as size
  from pg_replication_slots where slot_name = $1 and not pg_is_in_recovery()`;

interface Log {
  isLost: boolean;
  current: string;
  files: string[];
  size: number;
}

/** Whether the leader, which is ready for this follower, lacks the log that it needs or has another history. */
export async function isStranded(
  { home }: Member,
  own: Session,
  leader: Session,
  slot: string,
  signal: AbortSignal,
): Promise<boolean> {
  const [log] = await leader.query<Log>(LEADER, signal, [slot]);
  if (!log) return false;
  if (log.isLost) return true;
  // Read after the leader's files and before its own timeline, so that progress in between cannot look like a gap.
  const reached = 'greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())';
  const { received, replayed } = await own.row<{ received: number; replayed: number }>(
    `select ${bytes(reached)} as received, ${bytes('pg_last_wal_replay_lsn()')} as replayed`,
    signal,
  );
  if (log.files.filter(isSegment).every((name) => segmentOf(name, log.size).start > received)) return true;

  const historyOf = (timeline: number) =>
    leader.value<string | null>('pg_read_file($1, 0, 1e7::bigint, true)', signal, [`pg_wal/${historyName(timeline)}`]);
  const [ours, theirs] = [timelineOf(home.data), segmentOf(log.current, log.size).timeline];
  const newest = Math.max(1, ...historiesIn(home.data));
  if (newest > 1 && home.read(`data/pg_wal/${historyName(newest)}`) !== (await historyOf(newest))) return true;
  if (ours === theirs) return false;
  const fork = new RegExp(`^${ours}\\t(\\S+)`, 'm').exec((await historyOf(theirs)) ?? '')?.[1];
  return fork === undefined || replayed > parseLocation(fork);
}
