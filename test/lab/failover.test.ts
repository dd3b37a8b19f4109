import { test } from 'vitest';
import { CHAOS_HOSTS, FAULT_COUNT, runChaos } from '../support/chaos.ts';
import { useLab } from '../support/on-hosts.ts';
import { DRIVERS } from '../support/sets.ts';

const [rounds, seed] = [Number(process.env.ROUNDS || FAULT_COUNT), Number(process.env.SEED || 1)];
const lab = useLab(CHAOS_HOSTS);

test.each(DRIVERS)(
  '%s ends each round of faults with one leader, and with every write that was promised',
  (driver) => runChaos(lab, driver, { rounds, seed }),
  (rounds + 2) * 60_000,
);
