import { statSync } from 'node:fs';
import type { ImportedPlan, Json } from '../../lib/index.js';
import { indent, MusterError } from '../base/errors.ts';
import { isConf } from '../plan/cloudinitd/load.ts';
import { convertCartridge } from '../plan/importers/cartridge.ts';
import { ConfConverter } from '../plan/importers/cloudinitd.ts';
import { readInventory } from '../plan/importers/inventory.ts';
import { planText } from '../plan/importers/write.ts';
import { loadPlan } from '../plan/load.ts';
import { readText } from '../plan/read.ts';
import { checkName } from './target.ts';

export async function importPlan(
  file: string,
  options: { name?: string; vars?: Record<string, Json>; signal?: AbortSignal } = {},
): Promise<ImportedPlan> {
  const conf = confTextOf(file);
  if (conf !== undefined) {
    const given = {
      overrides: options.vars ?? {},
      environment: process.env,
      name: options.name && checkName(options.name),
    };
    const { plan, omitted } = new ConfConverter(file, conf, given).convert();
    return { plan: planText(plan), omitted };
  }
  const { plan, omitted } = convertCartridge(file, await readInventory(file, options.signal));
  const text = planText({ ...plan, name: checkName(options.name ?? plan.name) });
  check(file, text);
  return { plan: text, omitted };
}

/** Undefined for anything else, which is for Ansible to read: an inventory may be a folder, or in INI too. */
function confTextOf(file: string): string | undefined {
  if (!statSync(file, { throwIfNoEntry: false })?.isFile() || /\.(ya?ml|json)$/i.test(file)) return undefined;
  const text = readText(file, file);
  return isConf(file, text) ? text : undefined;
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
