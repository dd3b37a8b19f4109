import { messageOf } from '../../base/errors.ts';
import type { Sight } from '../../replication/primitives.ts';
import type { Member } from './member.ts';
import { type Following, readRole } from './role.ts';
import { bytes, localSession, remoteSession, type Session } from './session.ts';
import { memberOf, SENDERS } from './slots.ts';
import { isStranded } from './stranded.ts';

const INQUIRY_PAUSE_MS = 1000;
const INQUIRY_TIMEOUT_MS = 5000;

/** A receiver says "streaming" from its start, even if it is then refused. The two times differ once it has had a message. */
export const STREAMS = `exists (select from pg_stat_wal_receiver
  where status = 'streaming' and slot_name = $1 and last_msg_send_time <> last_msg_receipt_time)`;

const SIGHT = `select not pg_is_in_recovery() as "isLeading", ${STREAMS} as "isStreaming",
  ${bytes('case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end')} as position,
  (select coalesce(json_object_agg(slot_name, ${bytes('flush_lsn')}), '{}') from ${SENDERS}
    where flush_lsn is not null and not pg_is_in_recovery()) as followers`;

/** Looks at the server through a connection of its own, so that a long step does not hold it up. */
export class Lookout {
  private readonly member: Member;
  private readonly closing = new AbortController();
  private session: Session | undefined;
  private inquiry: { key: string; dueMs: number; finding: Pick<Sight, 'isStranded' | 'detail'> } | undefined;

  constructor(member: Member) {
    this.member = member;
  }

  async look(signal: AbortSignal): Promise<Sight> {
    const { home, context } = this.member;
    this.session ??= localSession(home, context.port);
    const role = readRole(home);
    const seen = await this.session.row<Sight>(SIGHT, signal, [role.kind === 'following' ? role.slot : '']);
    const followers = Object.entries(seen.followers).map(([slot, position]) => [memberOf(slot), position]);
    const sight = {
      ...seen,
      followers: Object.fromEntries(followers),
      alarm: seen.isLeading ? this.member.alarm : undefined,
    };
    if (role.kind === 'following' && !seen.isStreaming) return { ...sight, ...this.inquire(role) };
    this.inquiry = undefined;
    return sight;
  }

  close(): void {
    this.closing.abort();
    this.session?.close();
  }

  /** Gives what was last found out. The leader may be unreachable, so it is asked in the background. */
  private inquire(source: Following) {
    const key = `${this.member.context.server.state.pid} ${source.slot}`;
    if (this.inquiry?.key !== key) this.inquiry = { key, dueMs: 0, finding: {} };
    const { inquiry } = this;
    if (performance.now() >= inquiry.dueMs) {
      inquiry.dueMs = Number.POSITIVE_INFINITY;
      void this.ask(source).then((finding) => {
        Object.assign(inquiry, { finding, dueMs: performance.now() + INQUIRY_PAUSE_MS });
      });
    }
    return inquiry.finding;
  }

  private async ask({ address, slot }: Following): Promise<Pick<Sight, 'isStranded' | 'detail'>> {
    const { member } = this;
    const [own, leader] = [localSession(member.home, member.context.port), remoteSession(member.context, address)];
    const bound = new AbortController();
    const giveUp = () => bound.abort(new Error('no answer'));
    const timer = setTimeout(giveUp, INQUIRY_TIMEOUT_MS);
    this.closing.signal.addEventListener('abort', giveUp);
    try {
      if (!(await isStranded(member, own, leader, slot, bound.signal))) return {};
      return { isStranded: true, detail: "the leader's log does not continue from where this member's ends" };
    } catch (error) {
      return { detail: `cannot ask the leader: ${messageOf(error)}` };
    } finally {
      clearTimeout(timer);
      this.closing.signal.removeEventListener('abort', giveUp);
      for (const session of [own, leader]) session.close();
    }
  }
}
