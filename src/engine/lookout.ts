// Looks at a deployment again and again, over the same connections. It takes no lock, and writes nothing.

import type { CurrentRun, Status, StepHistory } from '../../lib/index.js';
import { digest } from '../base/digest.ts';
import type { Plan } from '../plan/model.ts';
import { previewSteps } from '../planner/index.ts';
import { PLAIN_GOAL } from '../planner/observed.ts';
import { memberKey } from '../planner/records.ts';
import type { Situation } from '../planner/steps.ts';
import { type Connections, connected } from './connections.ts';
import { situationOf } from './context.ts';
import { unrecordedFailovers } from './failovers.ts';
import type { Ledger } from './ledger.ts';
import { Lock } from './lock.ts';
import { Observer } from './observe.ts';
import { cloudStatuses, statusOf } from './status.ts';
import type { World } from './world.ts';

/** The ready programs of members that are well are run no more often than this, and for no more than a share of the time. */
const PROBE = { everyMs: 10_000, share: 1 / 4 };

export interface Look {
  status: Status;
  situation: Situation;
  /** All steps and failovers. */
  history(): Promise<StepHistory[]>;
}

export async function changeOf(ledger: Ledger, world: World): Promise<CurrentRun | undefined> {
  const holder = await Lock.holderOf(ledger, world);
  if (!holder) return undefined;
  const all = holder.first === undefined ? [] : await ledger.stepsOfRun(holder.first);
  const running = all.filter(({ outcome }) => outcome === 'unfinished');
  const steps = running.map(({ action, service, node, detail, started }) => ({
    action,
    service,
    node,
    detail,
    started,
  }));
  const { verb, user, host, since } = holder;
  return ledger.redactor.json({ verb, user, host, since, done: all.length - steps.length, steps });
}

/** What the connections were made for. New nodes and members need no new ones. */
const basisOf = ({ live, sets, credentials }: Ledger) =>
  digest(
    live?.id,
    live?.plan,
    [...sets],
    [...credentials.values()].map(({ kind, expiresMs }) => (kind === 'admin' ? expiresMs : 0)).filter(Boolean),
  );

/** Resolves when the connections are to be made anew. `onLook` is awaited, and is where to pause. */
export async function keepLooking(
  world: World,
  ledger: Ledger,
  signal: AbortSignal,
  onLook: (look: Look) => Promise<void>,
) {
  const [plan, basis] = [await ledger.appliedPlan(), basisOf(ledger)];
  await connected(world, ledger, { plan, signals: [signal] }, async (connections) => {
    const lookout = new Lookout(connections, plan);
    for (let ids: string[] = []; ; ) {
      const present = new Set([...ledger.nodes.values()].map(({ id }) => id));
      if (signal.aborted || basisOf(ledger) !== basis || ids.some((id) => !present.has(id))) return;
      ids = [...present];
      await onLook(await lookout.look());
      await ledger.reload();
      ledger.checkUsable();
    }
  });
}

class Lookout {
  private readonly connections: Connections;
  private readonly plan: Plan;
  private ailing = new Set<string>();
  private probeAtMs = 0;

  constructor(connections: Connections, plan: Plan) {
    this.connections = connections;
    this.plan = plan;
  }

  async look(): Promise<Look> {
    const { connections, plan } = this;
    const { world, ledger } = connections;
    const [startedMs, observer] = [world.clock.now(), new Observer(connections)];
    const [isDue, change] = [startedMs >= this.probeAtMs, await changeOf(ledger, world)];
    ledger.redactor.add(plan.secrets);
    const { ailments } = await observer.observeAll(
      plan,
      ({ service, node, phase }) =>
        isDue || this.ailing.has(memberKey(service, node)) || (phase === 'joining' && !change),
    );
    if (isDue) this.probeAtMs = startedMs + Math.max(PROBE.everyMs, (world.clock.now() - startedMs) / PROBE.share);
    this.ailing = new Set(ailments.keys());
    const situation = situationOf({ world, ledger, observer, plan, goal: PLAIN_GOAL });
    const status = statusOf(
      { situation, steps: previewSteps(situation) },
      await cloudStatuses(connections, false),
      change,
    );
    const history = async () =>
      (await ledger.history((await unrecordedFailovers(connections)).map(([, step]) => step))).steps;
    return { status: ledger.redactor.json(status), situation, history };
  }
}
