import { digest } from '../base/digest.ts';
import type { ProcessSpec } from '../host/interface.ts';
import type { MemberInputs } from '../planner/inputs.ts';
import { dataOf, type MemberRecord } from '../planner/records.ts';
import { nodeOf, type Run } from './context.ts';
import { prefixOf } from './groups.ts';
import { environmentOf } from './programs.ts';

/** What a member's agent is to run. */
export function processOf(run: Run, member: MemberRecord, { work, digests }: MemberInputs): ProcessSpec {
  const { ledger, world } = run;
  const { id, node, service, setup, generation } = member;
  const { commands, stopTimeoutMs } = setup;
  const process = { command: commands.run ?? '', env: environmentOf(ledger, member), generation, stopTimeoutMs };
  if (!setup.driver) return process;
  const { name, port, options, led } = setup.driver;
  const { address = '', root = '', spec } = nodeOf(run, node);
  const self = { id, node, address, zone: spec.zone ?? '' };
  const set = led && {
    store: led.store,
    storeFile: world.clusterStore.address,
    prefix: prefixOf(ledger, service),
    healthPort: led.healthPort,
  };
  const driver = { name, port, self, deployment: ledger.name, service, data: dataOf(root, member), set };
  return {
    ...process,
    driver: { ...driver, options },
    basis: digest(driver, work.boot, digests.files, digests.templates),
  };
}
