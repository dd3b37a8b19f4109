import { writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import * as z from 'zod/mini';
import type { DeploymentOptions, Json } from '../../lib/index.js';
import { MusterError, messageOf } from '../base/errors.ts';
import type { Survey } from '../engine/operation.ts';
import { readText } from '../plan/read.ts';
import { reviewKey } from '../planner/guards.ts';
import type { LoadedTarget } from './target.ts';

const SAVED_PLAN_FORMAT = 1;
const LARGEST_BYTES = 64 * 1024 * 1024;

const savedPlan = z.object({
  format: z.literal(SAVED_PLAN_FORMAT),
  deployment: z.string(),
  file: z.string(),
  /** A digest of the plan and its files. */
  content: z.string(),
  state: z.string(),
  vars: z.record(z.string(), z.unknown()),
  /** Vars that were given, but hold secrets. They have to be given again. */
  withheld: z.array(z.string()),
  reviewed: z.array(z.string()),
});

export type SavedPlan = z.output<typeof savedPlan>;

export function writeSavedPlan(path: string, loaded: LoadedTarget, { steps, preview }: Survey): void {
  const vars = Object.entries(loaded.overrides);
  const saved: SavedPlan = {
    format: SAVED_PLAN_FORMAT,
    deployment: loaded.name,
    file: loaded.file,
    content: loaded.content,
    state: loaded.state,
    vars: Object.fromEntries(vars.filter(([name]) => !loaded.secretVars.has(name))),
    withheld: vars.map(([name]) => name).filter((name) => loaded.secretVars.has(name)),
    reviewed: steps.filter((step) => step.destructive).map(reviewKey),
  };
  if (resolve(path) === loaded.file) throw new MusterError('invalid', `--out would overwrite the plan itself, ${path}`);
  try {
    writeFileSync(path, `${JSON.stringify({ ...saved, steps: preview.steps }, null, 2)}\n`);
  } catch (error) {
    throw new MusterError('failed', `cannot save the preview: ${messageOf(error)}`);
  }
}

export function readSavedPlan(path: string): SavedPlan {
  const text = readText(path, path, LARGEST_BYTES);
  let value: { format?: unknown } | undefined;
  try {
    value = JSON.parse(text);
  } catch {
    // Reported below, like any other file that is not one.
  }
  if (typeof value?.format === 'number' && value.format > SAVED_PLAN_FORMAT) {
    throw new MusterError(
      'invalid',
      `${path} has format ${value.format}, and this Muster reads up to ${SAVED_PLAN_FORMAT}`,
    );
  }
  const { data } = savedPlan.safeParse(value);
  if (data) return data;
  throw new MusterError(
    'invalid',
    `${path} was not written by "muster plan --out"`,
    `To apply a plan file, use -f ${path}`,
  );
}

/** The options that a saved preview was made with, under any that are given now. */
export function optionsOf(
  saved: SavedPlan,
  given: DeploymentOptions,
  overrides: Record<string, Json>,
): DeploymentOptions {
  const missing = saved.withheld.filter((name) => !Object.hasOwn(overrides, name));
  if (missing.length > 0) {
    const message = `the preview was made with secret vars, which it does not hold: ${missing.join(', ')}`;
    throw new MusterError('invalid', message, 'Give them again, with --var-file or --var.');
  }
  if ((given.name ?? saved.deployment) !== saved.deployment) {
    throw new MusterError('refused', `the preview is of "${saved.deployment}", not of "${given.name}"`);
  }
  const vars = { ...(saved.vars as Record<string, Json>), ...overrides };
  return { file: given.file ?? saved.file, name: saved.deployment, state: given.state ?? saved.state, vars };
}
