import { existsSync } from 'node:fs';
import type { DeploymentOptions } from '../../lib/index.js';
import { digest } from '../base/digest.ts';
import { MusterError } from '../base/errors.ts';
import { listSome } from '../base/suggest.ts';
import type { Auditing } from '../engine/audit.ts';
import type { Ledger } from '../engine/ledger.ts';
import type { Loaded } from '../plan/load.ts';
import type { Plan } from '../plan/model.ts';
import { type Found, Target } from './target.ts';

function driftOf({ plan, content }: Loaded, applied: Plan, appliedContent: string): string[] {
  const [now, then] = [plan, applied].map(({ nodes }) => new Map(nodes.map((spec) => [spec.name, digest(spec)])));
  const names = new Set([...plan.nodes, ...applied.nodes].map(({ name }) => name));
  const changed = [...names].filter((name) => now?.get(name) !== then?.get(name));
  if (changed.length > 0) return [`the plan file differs from the applied plan in the nodes ${listSome(changed)}`];
  return content === appliedContent ? [] : ['the plan file, or one that it copies, has changed since the last apply'];
}

/** The plan file also says which clouds to look in, and so is all that an audit needs when the ledger is lost. */
export async function fileToAudit(
  given: DeploymentOptions,
  ledger: Ledger,
  { header }: Found,
): Promise<Auditing['file']> {
  const { record, live } = ledger;
  const file = header?.path ?? record?.origin.path;
  if (file === undefined || !existsSync(file)) return undefined;
  const load = () => new Target({ ...given, file }).load(record?.origin.overrides);
  if (!live) return { plan: load().plan, drift: [] };
  const applied = await ledger.appliedPlan();
  try {
    const loaded = load();
    return { plan: loaded.plan, drift: driftOf(loaded, applied, live.origin.content) };
  } catch (error) {
    if (!(error instanceof MusterError)) throw error;
    return { plan: applied, drift: [`the plan file cannot be checked: ${error.message}`] };
  }
}
