import type { MemberRecord } from '../planner/records.ts';
import type { StepContext } from './context.ts';
import { ActiveMember } from './member.ts';
import { memberFailure } from './programs.ts';

/** Removes a member by what was recorded of it: terminate, stop, clear its folder, forget it. */
export async function remove(context: StepContext, record: MemberRecord, isLost: boolean): Promise<void> {
  const { journal, signal } = context;
  const member = new ActiveMember(context, record);
  if (!isLost) {
    if (record.phase !== 'removing') {
      await terminate(member);
      await member.save({ phase: 'removing' });
    }
    await member.stop();
    const files = record.files.map(([path]) => path);
    const aside = await (await member.host()).remove(record, files, record.setup.stopTimeoutMs, signal);
    if (aside)
      context.emit({
        type: 'warning',
        message: `the data of ${record.service} is kept on ${record.node}, in ${aside}`,
      });
  }
  await journal.commit(journal.set('members', member.key, undefined));
  context.observer.observed.ailments.delete(member.key);
}

async function terminate(member: ActiveMember): Promise<void> {
  const { context, record } = member;
  const { service, node, phase } = record;
  if (!record.setup.commands.terminate || phase === 'new' || context.skipTerminate.has(service)) return;
  // It may undo any of the member's set-up. Should the plan want the member back, all of that is redone.
  await member.save({ phase: phase === 'joining' ? phase : 'terminating', done: {} });
  const { fault, lines } = await member.run('terminate');
  if (!fault) return;
  if (phase === 'joining') {
    context.emit({ type: 'warning', message: `${service} on ${node}, which never became ready: ${fault}` });
    return;
  }
  // A teardown leaves nothing running. The member's folder and machine stay, for another try.
  if (context.goal.isTeardown) await member.stop();
  throw memberFailure(record, fault, lines, `To go on without it: --skip-terminate ${service}`);
}
