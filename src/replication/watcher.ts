import type { GroupView } from '../../lib/groups.js';
import { digest } from '../base/digest.ts';
import { Wakeup } from '../base/wakeup.ts';
import { type HookOptions, HookRunner } from '../membership/hook-runner.ts';
import { callOf } from '../membership/moves.ts';
import type { Report } from '../membership/records.ts';
import type { HookName } from '../membership/table.ts';
import { type Charter, isVoter } from './charter.ts';
import { Link, type LinkOptions } from './link.ts';

/** A store that says nothing for this long is asked, in case the way to it has died without a word. */
const QUIET_MS = 1000;

/** A replica set in the shape of a peer group. The record has no heartbeats, so every member reads as alive. */
export function viewOfSet(charter: Charter): GroupView {
  const { epoch, election, leader } = charter;
  const members = charter.members
    .map(({ id, node, address, isLeaving }) => {
      const state = isLeaving ? 'leaving' : isVoter(charter, id) ? 'normal' : 'joining';
      return { id, node, address, state, heartbeat: 'alive', leader: !election && id === leader } as const;
    })
    .sort((a, b) => a.node.localeCompare(b.node, 'en', { numeric: true }));
  const ids = members.map(({ id }) => id);
  const change = `${epoch}-${digest(members).slice(0, 8)}`;
  return {
    state: election ? 'electing' : 'stable',
    change,
    members,
    layout: { before: ids, after: ids },
    queued: [],
    holdups: [],
  };
}

/** Runs `changing` when a set has lost its leader, and `stable` when it has a new one, or other members. It skips what is out of date. */
export class SetWatcher {
  /** As for a `Participant`. */
  due: HookName | null | undefined;
  private readonly hooks: HookRunner;
  private readonly link: Link;
  private readonly wakeup: Wakeup;
  private readonly quiet: Wakeup;
  private readonly onLook: () => void;

  constructor(options: HookOptions & Omit<LinkOptions, 'onNews'> & { onLook(): void }) {
    const wake = () => this.wakeup.wake();
    this.wakeup = new Wakeup(options.clock);
    this.quiet = new Wakeup(options.clock);
    this.hooks = new HookRunner(options, wake);
    this.link = new Link({ ...options, onNews: wake });
    this.onLook = options.onLook;
  }

  get report(): Report | undefined {
    return this.hooks.report;
  }

  get fault(): string | undefined {
    return this.link.fault;
  }

  async run(signal: AbortSignal): Promise<never> {
    const { hooks, link } = this;
    const following = link.follow(signal).catch(Object);
    const asking = async () => {
      for (; ; await this.quiet.wait(signal, QUIET_MS)) await link.poke();
    };
    const poking = asking().catch(Object);
    try {
      for (;;) await this.wakeup.wait(signal, link.charter ? this.advance(viewOfSet(link.charter)) : undefined);
    } finally {
      await Promise.all([hooks.interrupt('the watcher is stopping'), following, poking]);
    }
  }

  private advance(view: GroupView): number | undefined {
    const { hooks } = this;
    const hook = hooks.hasStartedUp ? (view.state === 'stable' ? 'stable' : 'changing') : 'startup';
    const call = callOf(hook, view.change ?? undefined, () => view);
    this.due = hooks.lastDone === call.key ? null : hook;
    this.onLook();
    return this.due ? hooks.advance(call) : undefined;
  }
}
