import { startLab } from '../../test/support/lab/index.ts';
import { etcdLeaderLost, hostLost, processKilled, switchover } from './faults.ts';
import { HOSTS } from './hosts.ts';
import { startPatroni } from './patroni.ts';
import { runRound } from './round.ts';
import { startSentinel } from './sentinel.ts';

const FAULTS = [processKilled, hostLost, etcdLeaderLost, switchover];
const MISSING = { name: 'missing' };

const figure = (contender, { name }) => `${contender}: ${name}`;

/** `targets` maps faults, and `MISSING`, to their targets. */
function contender({ name, tool = name, start, faults = FAULTS, targets = new Map() }) {
  return {
    name,
    tool,
    async run({ fixture: lab, folder, isWarmUp }) {
      // Nothing is timed until a set is up and serving, so a warm-up would only take minutes.
      if (isWarmUp) return {};
      const { timesMs, missing } = await runRound(lab, folder, { start, faults });
      return Object.fromEntries([...timesMs, [MISSING, missing]].map(([each, value]) => [figure(name, each), value]));
    },
    figures: [
      ...faults.map((fault) => ({ name: figure(name, fault), target: targets.get(fault) })),
      { name: figure(name, MISSING), unit: 'writes', target: targets.get(MISSING) },
    ],
  };
}

export const failover = {
  title: 'from a fault to the first acknowledged write, and the longest pause in a switchover',
  rounds: 3,
  setUp: () => startLab(HOSTS),
  tearDown: (lab) => lab.stop(),
  contenders: [
    contender({ name: 'patroni', start: startPatroni }),
    contender({ name: 'sentinel', start: startSentinel, faults: FAULTS.filter((fault) => fault !== etcdLeaderLost) }),
  ],
  ratios: [],
};
