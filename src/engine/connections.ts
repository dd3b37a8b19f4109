import { linkedSignal } from '../base/signals.ts';
import type { Plan } from '../plan/model.ts';
import { Fleet } from './fleet.ts';
import type { Ledger } from './ledger.ts';
import { Observer } from './observe.ts';
import { Stores } from './stores.ts';
import type { World } from './world.ts';

/** A verb's ways to a deployment's machines and stores. None is dialled until it is used. */
export interface Connections {
  world: World;
  ledger: Ledger;
  fleet: Fleet;
  stores: Stores;
  observer: Observer;
  signal: AbortSignal;
}

export interface Connecting {
  plan: Plan;
  /** The deployment's id, if that is not on record yet. */
  id?: string;
  /** The caller's, and the lock's. */
  signals: [AbortSignal | undefined, AbortSignal?];
}

export async function connected<T>(
  world: World,
  ledger: Ledger,
  { plan, id = ledger.live?.id ?? '', signals }: Connecting,
  use: (connections: Connections) => Promise<T>,
): Promise<T> {
  const { signal, release } = linkedSignal(...signals);
  const fleet = new Fleet(world, { deployment: { id, name: ledger.name }, nodes: ledger.nodes }, signal);
  const stores = new Stores(world, ledger, fleet, plan, signal);
  const reach = { world, ledger, fleet, stores, signal };
  try {
    return await use({ ...reach, observer: new Observer(reach) });
  } finally {
    release();
    await stores.close();
    await fleet.close();
  }
}
