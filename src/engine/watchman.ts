// One round of `operate`: look, wait out the grace period, and then repair or say why not.

import type { Notice, OperateOptions } from '../../lib/fleet.js';
import { formatDuration, timestamp } from '../base/clock.ts';
import { explain, MusterError } from '../base/errors.ts';
import { backoffMs } from '../base/retry.ts';
import { listSome } from '../base/suggest.ts';
import { type Trouble, triage, troublesIn } from '../planner/triage.ts';
import { connected } from './connections.ts';
import { toRepair } from './intents.ts';
import type { Ledger } from './ledger.ts';
import { Lock } from './lock.ts';
import { type Intent, locked, look, operate, type Survey } from './operation.ts';
import { findWitnesses } from './witnesses.ts';
import type { World } from './world.ts';

const LONGEST_BACKOFF_MS = 600_000;

export interface Watching extends Omit<OperateOptions, 'grace' | 'interval' | 'webhook' | 'metrics'> {
  graceMs: number;
  tell(kind: Notice['kind'], message: string): Promise<void>;
}

/** What was seen before the lock was taken no longer holds. */
class Overtaken extends Error {}

const summaryOf = (troubles: Trouble[]) => listSome(troubles.map(({ detail }) => detail));

const machinesIn = (troubles: Trouble[]) => troubles.flatMap(({ node }) => node ?? []).join();

export class Watchman {
  private readonly options: Watching;
  /** When each trouble was first seen, by its key. */
  private since = new Map<string, number>();
  private failures = 0;
  private restsUntilMs = 0;
  private objection: string | undefined;
  /** The ids of the machines that the last repair launched in vain. They have nothing on them yet. */
  private duds: string[] = [];

  constructor(options: Watching) {
    this.options = options;
  }

  get isHoldingBack(): boolean {
    return this.objection !== undefined;
  }

  /** The grace period is for a fault that has been seen all along. */
  forget(): void {
    this.since.clear();
  }

  async round(world: World, ledger: Ledger): Promise<void> {
    const { signal, graceMs } = this.options;
    // Another run's work in progress looks like trouble.
    if (await Lock.holderOf(ledger, world)) return this.forget();
    const intent = await toRepair(ledger);
    const { situation, steps } = await look(world, ledger, intent, signal);
    const troubles = troublesIn(situation, steps);
    const nowMs = world.clock.now();
    await this.note(troubles, nowMs);
    const isDue = ({ key }: Trouble) => nowMs - (this.since.get(key) ?? nowMs) >= graceMs;
    // A repair mends all at once, so it waits until no machine has any grace left.
    const isRipe = troubles.some(isDue) && troubles.every((each) => !each.node || isDue(each));
    if (!isRipe || nowMs < this.restsUntilMs) return;
    const witnesses = await connected(world, ledger, { plan: intent.plan, signals: [signal] }, (connections) =>
      findWitnesses(connections, situation.observed),
    );
    const verdict = triage(situation, witnesses, this.options);
    if (verdict.objection !== undefined) return this.holdBack(world, ledger, verdict.objection);
    await this.repair(world, ledger, troubles, verdict.silent);
  }

  private async note(troubles: Trouble[], nowMs: number): Promise<void> {
    const { tell, graceMs } = this.options;
    const [fresh, hadAny] = [troubles.filter(({ key }) => !this.since.has(key)), this.since.size > 0];
    this.since = new Map(troubles.map(({ key }) => [key, this.since.get(key) ?? nowMs]));
    if (fresh.length > 0) await tell('noticed', `${summaryOf(fresh)}. It has ${formatDuration(graceMs)} to pass`);
    if (troubles.length > 0) return;
    [this.failures, this.restsUntilMs, this.objection] = [0, 0, undefined];
    if (hadAny) await tell('healthy', 'nothing is left to mend');
  }

  private async repair(world: World, ledger: Ledger, troubles: Trouble[], silent: string[]): Promise<void> {
    const { signal, acceptDataLoss, onEvent, tell, graceMs } = this.options;
    const ids = new Map([...ledger.nodes].map(([name, { id }]) => [name, id]));
    const isReplaced = ({ node }: Trouble) => node !== undefined && ledger.nodes.get(node)?.id !== ids.get(node);
    // It is all looked at again under the lock: another copy may have mended it, or a machine may be back.
    const check = ({ situation, steps }: Survey) => {
      const now = troublesIn(situation, steps);
      if (now.length === 0 || machinesIn(now) !== machinesIn(troubles)) throw new Overtaken();
    };
    const launching = () =>
      [...ledger.nodes.values()].flatMap(({ id, state, spec }) => (state === 'launching' && spec.isOwned ? id : []));
    const isStillLaunching = (id: string) => launching().includes(id);
    const intend = async (): Promise<Intent> => {
      if (troubles.some(isReplaced)) throw new Overtaken();
      return {
        ...(await toRepair(ledger)),
        goal: {
          replace: new Set([...silent.flatMap((node) => ids.get(node) ?? []), ...this.duds.filter(isStillLaunching)]),
          isUnattended: true,
        },
        check,
      };
    };
    let told: Promise<void> | undefined;
    const onApproved = () => {
      told = tell('acting', `repairing, as ${summaryOf(troubles)}`);
    };
    try {
      // The steps are shown only once they are to run.
      const show: typeof onEvent = (event) => (event.type === 'planned' ? undefined : onEvent?.(event));
      const { steps, durationMs } = await operate(world, ledger, {
        verb: 'operate',
        intend,
        abandon: silent,
        acceptDataLoss,
        signal,
        onEvent: show,
        onApproved,
      });
      await told;
      await tell('repaired', `${steps} steps were done in ${formatDuration(durationMs)}`);
      [this.failures, this.objection] = [0, undefined];
      this.forget();
    } catch (error) {
      await told;
      if (error instanceof Overtaken) return;
      if (!(error instanceof MusterError) || signal?.aborted) throw error;
      if (error.code === 'locked') return this.forget();
      if (error.code === 'refused' && !told) return this.holdBack(world, ledger, explain(error));
      this.duds = launching();
      const pauseMs = backoffMs(++this.failures, graceMs, LONGEST_BACKOFF_MS);
      this.restsUntilMs = world.clock.now() + pauseMs;
      await tell('failed', `${error.message}\nIt is tried again in ${formatDuration(pauseMs)}`);
    }
  }

  /** Each reason is told once. */
  private async holdBack(world: World, ledger: Ledger, objection: string): Promise<void> {
    if (objection === this.objection) return;
    const [now, detail] = [timestamp(world.clock), ledger.redactor.text(objection)];
    const step = { verb: 'operate', user: world.actor.user, action: 'hold back', detail, started: now, ended: now };
    await locked(world, ledger, 'operate', (journal) =>
      journal.commit(journal.nextStep()({ ...step, outcome: 'done' })),
    );
    this.objection = objection;
    await this.options.tell('held', detail);
  }
}
