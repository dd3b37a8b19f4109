import type { GroupView, Holdup } from '../../lib/groups.js';
import { type Clock, formatDuration } from '../base/clock.ts';
import { MusterError } from '../base/errors.ts';
import { holdupText } from '../base/holdup.ts';
import { linkedSignal } from '../base/signals.ts';
import { Wakeup } from '../base/wakeup.ts';
import type { Store } from '../store/interface.ts';
import { Feed } from './feed.ts';
import type { Roster } from './roster.ts';
import type { Steer } from './steering.ts';
import { holdupsOf } from './view.ts';

/** Past a hook's timeout, so that its failure is what gets reported, and its next try has a chance. */
export const STALL_GRACE_MS = 3000;
/** By now, a member that is slow has said so. */
const NOTEWORTHY_MS = 1200;
const LOOK_MS = 250;
const MOST_NAMED = 5;

export interface Drive {
  clock: Clock;
  store: Store;
  prefix: string;
  /** How long the group may stand still. */
  timeoutMs: number;
  /** What can be done if it does. */
  waysOut(holdup: Holdup | undefined, roster: Roster): string;
  onProgress?(message: string): void;
  signal?: AbortSignal;
}

/** Makes the writes that `decide` asks for as the group moves, until it is done. Gives the group as it then is. */
export async function drive(options: Drive, decide: (roster: Roster) => Steer | Promise<Steer>): Promise<Roster> {
  const { clock, store, timeoutMs } = options;
  const { signal, release } = linkedSignal(options.signal);
  const wakeup = new Wakeup(clock);
  const feed = new Feed(store, options.prefix, signal, () => wakeup.wake());
  let moved = { mark: '', atMs: clock.now() };
  let said = '';
  try {
    for (; ; await wakeup.wait(signal, LOOK_MS)) {
      const roster = feed.current();
      const steer = roster ? await decide(roster) : 'wait';
      if (roster && steer === 'done') return roster;
      if (typeof steer === 'object') feed.expect(await store.transact(steer));
      const mark = roster && markOf(roster);
      if (mark && mark !== moved.mark) moved = { mark, atMs: clock.now() };
      const stillMs = clock.now() - moved.atMs;
      if (stillMs > timeoutMs + STALL_GRACE_MS) throw stalled(options, roster, moved.atMs);
      if (!roster || stillMs < NOTEWORTHY_MS) continue;
      const message = progressOf(roster.state, holdupsOf(roster, moved.atMs));
      if (message !== said) options.onProgress?.(message);
      said = message;
    }
  } finally {
    release();
    await feed.ended;
  }
}

/** Changes whenever a member takes a step, and not when it only reports. */
const markOf = ({ snapshot: { change, members } }: Roster): string =>
  `${change?.revision} ${[...members.values()].reduce((sum, { revision }) => sum + revision, 0)}`;

function progressOf(state: GroupView['state'], [first, ...others]: Holdup[]): string {
  if (!first) return state;
  const last = first.output.at(-1);
  return `${state}: ${holdupText(first)}${last ? ` | ${last}` : ''}${others.length > 0 ? ` (and ${others.length} more)` : ''}`;
}

function stalled({ timeoutMs, waysOut }: Drive, roster: Roster | undefined, sinceMs: number): MusterError {
  const waited = formatDuration(timeoutMs + STALL_GRACE_MS);
  if (!roster) return new MusterError('failed', `the cluster store gave no answer in ${waited}`);
  const holdups = holdupsOf(roster, sinceMs);
  const [first, ...others] = holdups;
  const quoted = ({ output }: Holdup) => output.map((line) => `| ${line}`);
  const lines = [
    ...(first ? quoted(first) : []),
    ...others.slice(0, MOST_NAMED - 1).flatMap((holdup) => [holdupText(holdup), ...quoted(holdup).slice(-1)]),
    ...(holdups.length > MOST_NAMED ? [`and ${holdups.length - MOST_NAMED} more`] : []),
    waysOut(first, roster),
  ];
  const message = `no progress in ${waited} at "${roster.state}"${first ? `: ${holdupText(first)}` : ''}`;
  return new MusterError('failed', message, lines.join('\n'));
}
