import { test } from 'vitest';
import { CHAOS_HOSTS, runChaos } from '../support/chaos.ts';
import { useLab } from '../support/on-hosts.ts';
import { DRIVERS } from '../support/sets.ts';

const [rounds, seed] = [Number(process.env.ROUNDS || 2), Number(process.env.SEED || 1)];
const lab = useLab(CHAOS_HOSTS);

test.each(DRIVERS)(
  '%s ends each round of faults with one leader, and with every write that was promised',
  // In a run of two rounds, no two drivers meet the same fault.
  (driver) => runChaos(lab, driver, { rounds, seed, skipped: rounds === 2 ? 2 * DRIVERS.indexOf(driver) : 0 }),
  (rounds + 2) * 60_000,
);
