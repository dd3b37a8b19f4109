import { within } from '../base/within.ts';
import type { Observed } from '../planner/observed.ts';
import { hasAgent, type NodeRecord } from '../planner/records.ts';
import type { Connections } from './connections.ts';

const MOST_WITNESSES = 3;
const GREETING_MS = 4000;

/** For each machine that does not answer: another that it still answers, if any of a few does. */
export async function findWitnesses(
  { ledger, fleet, signal }: Connections,
  observed: Observed,
): Promise<Map<string, string | undefined>> {
  const recordsThatAre = (state: string) =>
    [...observed.nodes].flatMap(([name, seen]) => (seen.state === state && ledger.nodes.get(name)) || []);
  const witnesses = recordsThatAre('up')
    .filter(({ spec }) => spec.provider !== 'local')
    .slice(0, MOST_WITNESSES);
  const hears = async (witness: NodeRecord, door: string) => {
    const line = (await fleet.connect(witness))?.knock(door, hasAgent(witness));
    if (!line) throw new Error('it has no way there');
    const greeting = new Promise((resolve, reject) => line.on('data', resolve).on('end', reject).on('error', reject));
    await within(greeting, GREETING_MS, door, signal).finally(() => line.destroy());
    return witness.spec.name;
  };
  const examine = async (node: NodeRecord): Promise<[string, string | undefined]> => {
    const door = (await fleet.provider(node)).doorOf?.(node);
    const witness = door && (await Promise.any(witnesses.map((each) => hears(each, door))).catch(() => undefined));
    return [node.spec.name, witness];
  };
  const evidence = new Map(await Promise.all(recordsThatAre('unreachable').map(examine)));
  signal.throwIfAborted();
  return evidence;
}
