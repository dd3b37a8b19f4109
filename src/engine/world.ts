import type { Clock } from '../base/clock.ts';
import type { ProcessIdentity } from '../base/processes.ts';
import type { Provider } from '../providers/interface.ts';

/** The process behind a run. */
export interface Actor extends ProcessIdentity {
  user: string;
  host: string;
}

/** All that the engine takes from outside, besides the store. The simulation supplies its own. */
export interface World {
  clock: Clock;
  newId(): string;
  actor: Actor;
  /** True only if that process is known to have ended. */
  hasDied(actor: Actor): boolean;
  provider(name: string, deployment: { id: string; name: string }): Promise<Provider>;
}
