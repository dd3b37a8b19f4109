import { realpathSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import type * as z from 'zod/mini';
import type { Json } from '../../lib/index.js';
import { digest } from '../base/digest.ts';
import { Redactor } from '../base/redact.ts';
import { suggest } from '../base/suggest.ts';
import { resolveStore } from '../etcd/access.ts';
import { Checker } from './checker.ts';
import { ConfPlan, confHeader, isConf } from './cloudinitd/load.ts';
import { checkReach, readClusterStore } from './cluster-store.ts';
import { Document } from './document.ts';
import { keys } from './fields.ts';
import { Files } from './files.ts';
import { checkInstalls } from './installs.ts';
import { asText, CERTIFICATE_LIFETIME_MS, CONTROLLER, CONTROLLER_NODE, dig, isMap, type Plan } from './model.ts';
import { readNodes } from './nodes.ts';
import { checkGroups } from './peering.ts';
import { Problems } from './problems.ts';
import { readText } from './read.ts';
import { type Environment, References } from './references.ts';
import { checkDataFolders, checkPorts, checkVoters } from './replica-sets.ts';
import { headerKeys, monitoringKeys, planSchema, storeKeys } from './schema.ts';
import { readServices } from './services.ts';

export interface LoadOptions {
  overrides: Record<string, Json>;
  environment: Environment;
  /** In place of the plan's own. */
  name?: string;
  state?: string;
  /** In place of what the file holds. */
  text?: string;
}

/** Which deployment a plan file is about. */
export interface Header {
  name: string;
  state: string | undefined;
  protect: boolean;
  /** The file's real path. */
  path: string;
  /** A digest of the file's text. */
  text: string;
  /** Given vars that the file does not mention. A template may yet use them. */
  strayVars: string[];
}

export interface Loaded extends Header {
  plan: Plan;
  /** A digest of the file and of all that it copies. */
  content: string;
  blobs: Map<string, Buffer>;
  /** The vars that may not be written outside the ledger. */
  secretVars: Set<string>;
  warnings: string[];
}

class PlanReader {
  private readonly options: LoadOptions;
  private readonly path: string;
  private readonly text: string;
  private readonly folder: string;
  private readonly problems = new Problems((text) => new Redactor(this.references?.secrets).text(text));
  private readonly checker: Checker;
  private readonly references: References;

  constructor(file: string, text: string, options: LoadOptions) {
    this.options = options;
    this.text = text;
    this.path = realpathSync(file);
    this.folder = dirname(resolve(file));
    const document = new Document(file, this.text, this.problems);
    if (!isMap(document.value)) {
      this.problems.stop(document.at([]), 'a plan is a map with the keys name, pools and services');
    }
    this.checker = new Checker(document, this.problems);
    this.references = new References(this.checker, options.overrides, options.environment);
  }

  header(): Header {
    const header = this.readHeader();
    this.problems.throwIfAny();
    return header;
  }

  load(): Loaded {
    const { checker, references, folder } = this;
    const known = Object.keys(planSchema.shape);
    for (const [key] of checker.entries([])) {
      if (!known.includes(key) && !key.startsWith('x-')) checker.unknownKey([key], known);
    }
    const header = this.readHeader();
    const vars = Object.fromEntries(references.varNames.map((name) => [name, references.variable(name)]));
    const files = new Files(folder, header.state);
    const { nodes, roles, requirements } = readNodes(checker, references, folder);
    const { store, certificateLifetimeMs } = this.readStore(roles);
    const specs = new Map(nodes.map((spec) => [spec.name, spec]));
    const services = readServices({ checker, references, files, roles, requirements, store, specs });
    for (const check of [checkGroups, checkVoters, checkPorts, checkDataFolders]) check(checker, services);
    checkReach(checker, services, nodes, store);
    checkInstalls(checker, services, nodes);
    const { metrics_port: metricsPort, slow_change: slowChangeMs } = this.read(monitoringKeys) ?? {};
    this.checkOverrides();
    this.problems.throwIfAny();
    if (services.some((service) => service.nodes[0] === CONTROLLER)) nodes.push(CONTROLLER_NODE);
    const { name, protect } = header;
    const secrets = [...references.secrets];
    const holdsSecret = (name: string) => secrets.some((secret) => secret && asText(vars[name]).includes(secret));
    const templates = services.flatMap((service) => service.templates.map(({ text }) => text));
    return {
      ...header,
      plan: {
        name,
        protect,
        vars: vars as Plan['vars'],
        store,
        certificateLifetimeMs,
        metricsPort,
        slowChangeMs,
        nodes,
        services,
        secrets,
      },
      content: digest(header.text, [...files.blobs.keys()], templates),
      blobs: files.blobs,
      secretVars: new Set([...references.secretVars, ...references.varNames.filter(holdsSecret)]),
      warnings: this.problems.warnings,
    };
  }

  private given(key: string): unknown {
    return this.references.expand(dig(this.checker.document.value, [key]), [key]);
  }

  /** Some of the top-level keys. */
  private read<Shape extends z.core.$ZodLooseShape>(shape: Shape) {
    const raw = Object.fromEntries(Object.keys(shape).map((key) => [key, this.given(key)]));
    return this.checker.check(keys(shape), raw, []);
  }

  private readStore(roles: Map<string, string[]>): Pick<Plan, 'store' | 'certificateLifetimeMs'> {
    const { checker, folder, options } = this;
    const settings = this.read(storeKeys);
    const store = readClusterStore(settings?.cluster_store, {
      checker,
      roles,
      folder,
      environment: options.environment,
    });
    return { store, certificateLifetimeMs: settings?.certificate_lifetime ?? CERTIFICATE_LIFETIME_MS };
  }

  private readHeader(): Header {
    const { checker, options } = this;
    const raw = {
      name: options.name ?? this.given('name'),
      state: options.state ?? this.given('state'),
      protect: this.given('protect'),
    };
    if ((raw.name ?? undefined) === undefined) checker.fault([], 'the plan has no name', 'Add one: name: my-system');
    const { name = '', state, protect = false } = checker.check(keys(headerKeys), raw, []) ?? {};
    const isStray = (each: string) => !this.references.isDeclared(each) && !this.text.includes(`vars.${each}}`);
    const strayVars = Object.keys(options.overrides).filter(isStray);
    return {
      name,
      strayVars,
      state: state && checker.attempt(['state'], () => resolveStore(this.folder, state)),
      protect,
      path: this.path,
      text: digest(this.text),
    };
  }

  private checkOverrides(): void {
    const { references } = this;
    const declared = references.varNames.filter((name) => references.isDeclared(name));
    for (const name of references.varNames) {
      if (references.isDeclared(name) || references.usedVars.has(name)) continue;
      const message = `a value is given for the var "${name}", which this plan neither declares nor uses`;
      this.checker.keyFault(['vars'], message, suggest(name, declared, 'Vars'));
    }
  }
}

/** Reads only what it takes to find the deployment, so that it can be looked at or destroyed despite other faults. */
export function loadHeader(file: string, options: LoadOptions): Header {
  const text = options.text ?? readText(file, file);
  return isConf(file, text) ? confHeader(file, text, options) : new PlanReader(file, text, options).header();
}

/** Reads and checks a plan and its files. Throws with every fault that it has. */
export function loadPlan(file: string, options: LoadOptions): Loaded {
  const text = options.text ?? readText(file, file);
  return (isConf(file, text) ? new ConfPlan(file, text, options) : new PlanReader(file, text, options)).load();
}

export function loadVarFile(file: string): Record<string, Json> {
  const problems = new Problems();
  const document = new Document(file, readText(file, file), problems, true);
  const vars = document.value ?? {};
  if (!isMap(vars)) problems.add(document.at([]), 'a var file is a YAML map, with lines such as "size: 3"');
  problems.throwIfAny();
  return vars as Record<string, Json>;
}
