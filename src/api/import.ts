import type { Imported } from '../../lib/index.js';
import { indent, MusterError } from '../base/errors.ts';
import { convertCartridge } from '../plan/importers/cartridge.ts';
import { readInventory } from '../plan/importers/inventory.ts';
import { planText } from '../plan/importers/write.ts';
import { loadPlan } from '../plan/load.ts';
import { checkName } from './target.ts';

export async function importPlan(
  file: string,
  options: { name?: string; signal?: AbortSignal } = {},
): Promise<Imported> {
  const { plan, omitted } = convertCartridge(file, await readInventory(file, options.signal));
  const text = planText({ ...plan, name: checkName(options.name ?? plan.name) });
  check(file, text);
  return { plan: text, omitted };
}

/** The lines of a plan that nobody has seen would mean nothing, so each fault quotes its own. */
function check(file: string, text: string): void {
  const variables = [...text.matchAll(/\$\{env\.(\w+)\}/g)].map(([, variable]) => [
    variable,
    `the value of ${variable}`,
  ]);
  try {
    loadPlan(file, { text, overrides: {}, environment: Object.fromEntries(variables) });
  } catch (error) {
    if (!(error instanceof MusterError) || error.problems.length === 0) throw error;
    const lines = text.split('\n');
    const faults = error.problems.map(
      ({ message, line }) => `${file}: ${message}\n${indent(lines[line - 1]?.trim() ?? '')}`,
    );
    throw new MusterError('invalid', faults.join('\n'));
  }
}
