// Keeps looking at a deployment, for `status --watch`, the page and the metrics.

import type { DeploymentOptions } from '../../lib/index.js';
import { systemClock } from '../base/clock.ts';
import { MusterError } from '../base/errors.ts';
import { keepLooking, type Look } from '../engine/lookout.ts';
import { folderOf, type Location, withLedger } from './places.ts';
import { checkFound, Target } from './target.ts';
import { realWorld } from './world.ts';

export type { Look };

export interface Watcher {
  intervalMs: number;
  signal: AbortSignal;
  onLook(look: Look): void | Promise<void>;
  /** The ledger cannot be read, or has no such deployment. It is tried again. */
  onFault(error: MusterError): void;
}

/** The plan file is read only for this, so it may be edited or removed later. */
export async function locate(given: DeploymentOptions): Promise<Location> {
  const found = await new Target(given).find();
  await withLedger(found, async (ledger) => {
    checkFound(ledger, found);
    // By a name alone, one that does not exist is more likely misspelt than about to be applied.
    if (!found.header) await ledger.appliedPlan();
  });
  return { name: found.name, state: found.state };
}

/** Resolves once the signal has aborted. A look that takes long is followed by a pause of half as long, or more. */
export async function watch(location: Location, { intervalMs, signal, onLook, onFault }: Watcher): Promise<void> {
  let startedMs = systemClock.now();
  const pause = async (durationMs: number) => {
    await systemClock.sleep(durationMs, signal).catch(() => {});
    startedMs = systemClock.now();
  };
  const show = async (look: Look) => {
    await onLook(look);
    await pause(Math.max(intervalMs, (systemClock.now() - startedMs) / 2));
  };
  while (!signal.aborted) {
    try {
      await withLedger(location, (ledger) => {
        ledger.checkUsable();
        return keepLooking(realWorld(folderOf(location, ledger)), ledger, signal, show);
      });
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof MusterError)) throw error;
      onFault(error);
      await pause(intervalMs);
    }
  }
}
