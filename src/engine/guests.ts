// Certificates for machines that are not nodes, and use the cluster store through `muster join`.

import { MusterError } from '../base/errors.ts';
import { unknownName } from '../base/suggest.ts';
import type { KeyPair } from '../certificates/interface.ts';
import { CONSENSUS } from '../plan/model.ts';
import { consensusEndpoints, guestNamed } from '../planner/credentials.ts';
import type { Grant } from '../planner/records.ts';
import type { Run } from './context.ts';
import { admit, issue, revoke } from './credentials.ts';
import type { Ledger } from './ledger.ts';
import { asStep } from './single-step.ts';
import type { World } from './world.ts';

export interface GuestFiles extends KeyPair {
  ca: string;
}

function asRun<T>(
  world: World,
  ledger: Ledger,
  entry: { action: string; detail: string },
  work: (run: Run) => Promise<T>,
) {
  return asStep(world, ledger, { ...entry, verb: 'certificate', service: CONSENSUS }, (run) => {
    if (ledger.sets.get(CONSENSUS)?.state === 'founded') return work(run);
    const hint = `Muster issues them for the etcd that it runs on nodes with the role "${CONSENSUS}".`;
    throw new MusterError('invalid', `"${ledger.name}" has no cluster store that takes certificates`, hint);
  });
}

/** The same name again renews it. The earlier certificate stays good until it expires, with the new rights. */
export function certifyGuest(
  world: World,
  ledger: Ledger,
  name: string,
  grants: Grant[],
  deliver: (files: GuestFiles) => void,
) {
  return asRun(world, ledger, { action: 'certify', detail: name }, async (run) => {
    const user = guestNamed(name);
    const { ca, pair, record } = await issue(run, user, { kind: 'guest', service: CONSENSUS, label: name });
    await admit(run, user, grants);
    await run.journal.commit(run.journal.set('credentials', user, { ...record, grants }));
    deliver({ ca, ...pair });
    return { expiresMs: record.expiresMs, endpoints: consensusEndpoints({ plan: run.plan, records: ledger }) };
  });
}

export function revokeGuest(world: World, ledger: Ledger, name: string): Promise<void> {
  return asRun(world, ledger, { action: 'revoke', detail: name }, async (run) => {
    const user = guestNamed(name);
    const record = ledger.credentials.get(user);
    const guests = [...ledger.credentials.values()].flatMap(({ kind, label }) => (kind === 'guest' ? label : []));
    if (!record) throw unknownName(`"${ledger.name}" has issued no certificate to`, name, guests, 'Names');
    // Should the rest fail, the next apply finishes it.
    await run.journal.commit(run.journal.set('credentials', user, { ...record, isWithdrawn: true }));
    await run.observer.observeAll(run.plan, () => false);
    await revoke(run, [[user, record]]);
  });
}
