import type { Primitives, Realignment, Replica, Sight, Term } from '../../replication/primitives.ts';
import type { Launch, ReplicaContext } from '../interface.ts';
import { writeAccess } from './config.ts';
import { systemIdentifier } from './control.ts';
import { create, UNSETTLED } from './copy.ts';
import { detach, drain, mayLead } from './detach.ts';
import type { Options } from './keys.ts';
import { lead } from './lead.ts';
import { Member } from './member.ts';
import { realign } from './realign.ts';
import { retune } from './retune.ts';
import { type Following, writeRole } from './role.ts';
import { localSession, remoteSession } from './session.ts';
import { Lookout } from './sight.ts';
import { keepSlots, slotName } from './slots.ts';
import { vet } from './vet.ts';

export class PostgresDriver implements Primitives<Options> {
  /** A fast shutdown. SIGTERM would wait for the clients to leave. */
  readonly stopSignal = 'SIGINT';
  private readonly member: Member;
  private readonly lookout: Lookout;

  constructor(context: ReplicaContext<Options>) {
    this.member = new Member(context);
    this.lookout = new Lookout(this.member);
  }

  vet(): Promise<void> {
    return vet(this.member);
  }

  async identity(): Promise<string | undefined> {
    const { home } = this.member;
    return home.has('data') && !home.has(UNSETTLED) ? systemIdentifier(home) : undefined;
  }

  create(signal: AbortSignal): Promise<void> {
    return create(this.member, signal);
  }

  launch(): Promise<Launch | undefined> {
    return this.member.launch();
  }

  look(signal: AbortSignal): Promise<Sight> {
    return this.lookout.look(signal);
  }

  detach(signal: AbortSignal): Promise<number> {
    return detach(this.member, signal);
  }

  lead(term: Term, signal: AbortSignal): Promise<number> {
    return lead(this.member, term, signal);
  }

  async prepareDrain(signal: AbortSignal): Promise<void> {
    const { home, context } = this.member;
    await localSession(home, context.port).during((session) => session.query('checkpoint', signal));
  }

  drain(heir: Replica, signal: AbortSignal): Promise<void> {
    return drain(this.member, heir, signal);
  }

  async follow(term: Term, signal: AbortSignal): Promise<void> {
    const { member } = this;
    if (mayLead(member)) await detach(member, signal);
    await member.answers(signal);
    await keepSlots(member.session, [], signal);
    writeRole(member.home, this.sourceOf(term));
    writeAccess(member.home, member.context);
    await member.reload(signal);
  }

  async realign(term: Term, how: Realignment, signal: AbortSignal): Promise<void> {
    await realign(this.member, { source: this.sourceOf(term), dataId: term.dataId, how }, signal);
  }

  leads(other: Replica, signal: AbortSignal): Promise<boolean> {
    return remoteSession(this.member.context, other.address)
      .during((session) => session.value<boolean>('not pg_is_in_recovery()', signal))
      .catch(() => {
        signal.throwIfAborted();
        return false;
      });
  }

  retune(options: Options, signal: AbortSignal): Promise<boolean> {
    return retune(this.member, options, signal);
  }

  close(): void {
    this.member.close();
    this.lookout.close();
  }

  private sourceOf({ leader, epoch }: Term): Following {
    const { self, port } = this.member.context;
    return { kind: 'following', address: leader.address, port, slot: slotName(self.id, epoch) };
  }
}
