import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import type { DeploymentOptions, Json } from '../../lib/index.js';
import { MusterError } from '../base/errors.ts';
import type { Ledger } from '../engine/ledger.ts';
import { NAME, NAME_RULE } from '../plan/fields.ts';
import { type Header, type Loaded, type LoadOptions, loadHeader, loadPlan, loadVarFile } from '../plan/load.ts';
import { chosenState, defaultState, findLedgers, type Location, withLedger } from './state-folder.ts';

export const DEFAULT_FILE = 'muster.yaml';

/** A deployment that was found, and the plan file by which it was, if any. */
export interface Found extends Location {
  header?: Header;
}

export type LoadedTarget = Loaded & Location & { file: string; overrides: Record<string, Json>; target: Target };

/** `path` is the plan file of a deployment that is live. */
type Applied = Location & { path?: string };

const ledgersNamed = (name: string, state?: string): Promise<Applied[]> =>
  Promise.all(
    findLedgers(state, name).map((each) =>
      withLedger(each, async ({ live }) => ({ ...each, path: live?.origin.path })),
    ),
  );

/** Forgetting `--state` must not launch a second copy: where nothing names a folder, the plan's own ledger is used. */
async function stateOf({ name, state, path }: Header): Promise<string> {
  if (state !== undefined) return state;
  // With no other candidate, there is no need to read a ledger to choose.
  if (findLedgers(undefined, name).every((each) => each.state === defaultState())) return defaultState();
  return (await ledgersNamed(name)).find((each) => each.path === path)?.state ?? defaultState();
}

export function checkName(name: string): string {
  if (!NAME.test(name)) throw new MusterError('invalid', `"${name}" must be ${NAME_RULE}`);
  return name;
}

/** Turns the common options into a plan, and into the place of its ledger. */
export class Target {
  private readonly options: DeploymentOptions;
  private given: Record<string, Json> | undefined;

  constructor(options: DeploymentOptions) {
    this.options = options;
    if (options.name !== undefined) checkName(options.name);
  }

  get overrides(): Record<string, Json> {
    const { varFiles = [], vars } = this.options;
    this.given ??= Object.assign({}, ...varFiles.map(loadVarFile), vars) as Record<string, Json>;
    return this.given;
  }

  /** `fallback` gives values for vars that the options do not. */
  load(fallback: Record<string, Json> = {}): Loaded {
    return loadPlan(this.file(), this.loadOptions({ ...fallback, ...this.overrides }));
  }

  /** Loads the plan and finds its ledger. With only a name to go by, the plan is the file that was applied. */
  async open(): Promise<LoadedTarget> {
    const { name, file } = this.options;
    const isNameAlone = name !== undefined && file === undefined && !existsSync(DEFAULT_FILE);
    const applied = isNameAlone ? await this.findByName(name) : undefined;
    if (applied?.path) return new Target({ ...this.options, file: applied.path, state: applied.state }).open();
    const loaded = this.load();
    return {
      ...loaded,
      state: await stateOf(loaded),
      file: resolve(this.file()),
      overrides: this.overrides,
      target: this,
    };
  }

  /** Finds a deployment by its name or, failing that, by its plan file, of which only the header need be sound. */
  async find(): Promise<Found> {
    const { name, file } = this.options;
    if (name !== undefined && file === undefined) return this.findByName(name);
    let header: Header;
    try {
      header = loadHeader(this.file(), this.loadOptions(this.overrides));
    } catch (error) {
      if (!(error instanceof MusterError) || error.problems.length === 0) throw error;
      const hint = 'With --name and no -f, an applied deployment is found without its plan.';
      throw new MusterError('invalid', error.message, hint, error.problems);
    }
    return { name: header.name, state: await stateOf(header), header };
  }

  private async findByName(name: string): Promise<Applied> {
    const state = chosenState(this.options.state);
    const found = await ledgersNamed(name, state);
    const live = found.filter(({ path }) => path !== undefined);
    if (live.length > 1) {
      const hint = `Choose with --state: ${live.map((each) => each.state).join(', ')}`;
      throw new MusterError('invalid', `${live.length} deployments are named "${name}"`, hint);
    }
    return live[0] ?? found[0] ?? { name, state: state ?? defaultState() };
  }

  private file(): string {
    const { file } = this.options;
    if (file !== undefined || existsSync(DEFAULT_FILE)) return file ?? DEFAULT_FILE;
    const hint = '"muster init" writes one. -f names another file, and --name a deployment that has been applied.';
    throw new MusterError('invalid', `there is no ${DEFAULT_FILE} in this folder`, hint);
  }

  private loadOptions(overrides: Record<string, Json>): LoadOptions {
    return { overrides, environment: process.env, name: this.options.name, state: chosenState(this.options.state) };
  }
}

/** Refuses a plan file that is neither the one that made the deployment, nor a copy of it. */
export function checkOwner(ledger: Ledger, plan: Header | Loaded | undefined): void {
  const origin = ledger.live?.origin;
  if (!origin || !plan || origin.path === plan.path) return;
  if ('content' in plan ? origin.content === plan.content : origin.text === plan.text) return;
  const message = `the deployment "${ledger.name}" belongs to another plan, ${origin.path}`;
  const hint = `Give this plan another name. If it is that plan's successor, apply it with --take-over.
To work on that deployment without a plan, give only --name ${ledger.name}.`;
  throw new MusterError('refused', message, hint);
}

/** A misspelt var leaves the name at its default, which may be that of a deployment that matters more. */
export function checkHeader(ledger: Ledger, header: Header | undefined): void {
  const stray = header?.strayVars.find((name) => !Object.hasOwn(ledger.live?.origin.overrides ?? {}, name));
  if (stray !== undefined && ledger.live) {
    throw new MusterError(
      'invalid',
      `a value is given for the var "${stray}", which this plan neither declares nor uses`,
    );
  }
  checkOwner(ledger, header);
}
