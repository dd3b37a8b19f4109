import type { StepHistory } from '../../lib/index.js';
import { timestamp } from '../base/clock.ts';
import type { Run } from './context.ts';
import { standingPlan } from './intents.ts';
import type { Ledger } from './ledger.ts';
import { running } from './operation.ts';
import type { World } from './world.ts';

type Entry = Pick<StepHistory, 'verb' | 'action' | 'service' | 'node' | 'detail'> & { signal?: AbortSignal };

/** Does one thing under the lock, with no planning, and puts it in the history. */
export function asStep<T>(world: World, ledger: Ledger, { signal, ...entry }: Entry, work: (run: Run) => Promise<T>) {
  const intend = async () => ({ plan: await standingPlan(ledger) });
  return running(world, ledger, { verb: entry.verb, intend, signal }, async (run) => {
    const started = timestamp(world.clock);
    const result = await work(run);
    const step = { ...entry, user: world.actor.user, started, ended: timestamp(world.clock), outcome: 'done' } as const;
    await run.journal.commit(run.journal.nextStep()(step));
    return result;
  });
}
