import type * as z from 'zod/mini';
import { MusterError } from '../base/errors.ts';
import { groupBy } from '../base/group.ts';
import { suggest } from '../base/suggest.ts';
import type { DriverDefinition } from '../drivers/interface.ts';
import { type Checker, FAULTY } from './checker.ts';
import { declareConsensus } from './cluster-store.ts';
import type { Path } from './document.ts';
import { readPolicy } from './failover.ts';
import { MOST_MEMBERS } from './fields.ts';
import type { Files } from './files.ts';
import {
  asText,
  BUILT_IN_OUTPUTS,
  type ClusterStore,
  CONSENSUS,
  CONTROLLER,
  DRIVER_OUTPUTS,
  type DriverUse,
  dig,
  type FileUser,
  inOrderOfNeed,
  isMap,
  isSecret,
  LED_OUTPUTS,
  type NodeSpec,
  PROGRAMS,
  SELF_FIELDS,
  type Service,
  type Sharding,
  type Template,
  TLS_OUTPUTS,
} from './model.ts';
import type { Placement } from './nodes.ts';
import { driverNamed, readDriver, readPeering, type Settings } from './peering.ts';
import type { Position } from './problems.ts';
import type { References } from './references.ts';
import { drivenSchemas, serviceSchema } from './schema.ts';
import { ServiceFiles } from './service-files.ts';
import { readSharding } from './sharding.ts';
import { variablesOf } from './templates.ts';

export interface ServiceContext extends Pick<Placement, 'roles' | 'requirements'> {
  checker: Checker;
  references: References;
  files: Files;
  store: ClusterStore;
  specs: ReadonlyMap<string, NodeSpec>;
}

const SERVICE_NAME = /^(?!(vars|env|self)$)[A-Za-z0-9][\w-]{0,62}$/;
const SERVICE_RULE = 'a name of up to 63 letters, digits, "_" and "-", other than vars, env and self';
const ENV_NAME =
  /^(?!MUSTER_(DEPLOYMENT|SERVICE|NODE|ADDRESS|DATA|OUTPUT|PID|TAGS|PORT|ID|VIEW|CHANGE|HOOK|(FAILED|LEADER)_\w+)$)[A-Za-z_]\w*$/;
const ENV_RULE = 'a name of letters, digits and "_" that does not start with a digit, and that Muster does not set';
/** Linux starts no program whose environment has a longer entry. */
const LONGEST_ENV_BYTES = 128 * 1024 - 2;

/** Reads `services`, and returns them each after those that it needs. */
export function readServices(context: ServiceContext): Service[] {
  const { checker } = context;
  const declared = new Map(checker.entries(['services']));
  declareConsensus(checker, declared, context.store);
  const readers = new Map<string, ServiceReader>();
  const services = new Map<string, Service>();
  let members = 0;
  for (const name of declared.keys()) {
    if (!checker.isName(['services', name], SERVICE_NAME, SERVICE_RULE)) continue;
    const reader = new ServiceReader(context, name, declared);
    const service = reader.read();
    readers.set(name, reader);
    services.set(name, service);
    members += Math.max(1, service.nodes.length);
    if (members > MOST_MEMBERS) {
      checker.problems.stop(checker.document.keyAt(['services', name]), 'the plan is past the limit of 10,000 members');
    }
  }
  orderByRoles(context.requirements, services, (name) => readers.get(name)?.roles ?? []);
  const needs = new Map([...services].map(([name, service]) => [name, service.needs]));
  const order = inOrderOfNeed(needs, (cycle) => {
    const [first = '', second = ''] = cycle;
    const position = readers.get(first)?.needs.get(second) ?? checker.document.keyAt(['services', first]);
    checker.problems.add(position, `services need each other in a cycle: ${cycle.join(' -> ')}`);
  });
  return order.flatMap((name) => services.get(name) ?? []);
}

/**
 * What runs on a role starts after what runs on the roles that it requires, and leaves before it. Where
 * services need each other the other way round, they have the say.
 */
function orderByRoles(
  requirements: Placement['requirements'],
  services: Map<string, Service>,
  rolesOf: (name: string) => string[],
) {
  const placings = [...services.values()].flatMap((service) =>
    rolesOf(service.name).map((role) => ({ role, service })),
  );
  const withRole = groupBy(placings, ({ role }) => role);
  const reaches = (from: Service, to: string) => {
    const found = new Set([from.name]);
    for (const name of found) for (const need of services.get(name)?.needs ?? []) found.add(need);
    return found.has(to);
  };
  for (const [role, required] of requirements) {
    for (const { service } of withRole.get(role) ?? []) {
      for (const { service: other } of required.flatMap((each) => withRole.get(each) ?? [])) {
        if (!service.needs.includes(other.name) && !reaches(other, service.name)) service.needs.push(other.name);
      }
    }
  }
}

class ServiceReader {
  /** What the service needs, and where it first says so. */
  readonly needs = new Map<string, Position>();
  readonly roles: string[] = [];
  private readonly context: ServiceContext;
  private readonly checker: Checker;
  private readonly name: string;
  private readonly path: Path;
  private readonly declared: Map<string, unknown>;

  constructor(context: ServiceContext, name: string, declared: Map<string, unknown>) {
    this.context = context;
    this.checker = context.checker;
    this.name = name;
    this.path = ['services', name];
    this.declared = declared;
  }

  read(): Service {
    const { checker, path } = this;
    const { settings, driver } = this.settings();
    const content = new ServiceFiles(checker, this.context.files);
    settings.needs?.forEach((need, index) => {
      this.need(need, checker.document.at([...path, 'needs', index]), 'needs');
    });
    settings.files?.forEach((file, index) => {
      content.addFile(file, [...path, 'files', index]);
    });
    for (const [destination, origin] of Object.entries(settings.templates ?? {})) {
      content.addTemplate(destination, origin, [...path, 'templates', destination]);
    }
    for (const template of content.templates) this.checkTemplate(template);
    const commands = this.commands(settings, content);
    const command = (text: string, at: Path) => this.command(content, 'hooks', text, at);
    const store = this.context.store.kind;
    const reading = { checker, content, command, store };
    const use = driver && readDriver(path, driver, settings, reading);
    const sharding = use && this.sharding(driver, use, settings);
    const nodes = sharding
      ? [...new Set(sharding.sets.flatMap((set) => set.nodes))]
      : this.nodes(settings.role, [...path, 'role']);
    const peering = readPeering(this.name, settings, use?.isReplicated === false, reading);
    const policy =
      use &&
      driver?.replication &&
      readPolicy(checker, { ...use, name: this.name, nodes }, settings, driver.replication);
    if ((peering || policy) && store === 'consensus') this.need(CONSENSUS, checker.document.keyAt(path), 'needs');
    if (settings.watch) this.need(settings.watch, checker.document.at([...path, 'watch']), 'watches');
    const env = this.env();
    return {
      name: this.name,
      nodes,
      needs: [...this.needs.keys()],
      datastore: settings.datastore ?? (driver !== undefined && !settings.external),
      commands,
      driver: use,
      peering,
      policy,
      sharding,
      onceKey: (typeof settings.once === 'object' && settings.once.key) || '',
      env,
      files: content.files,
      templates: content.templates.sort((a, b) => (a.path < b.path ? -1 : 1)),
      timeoutMs: settings.timeout ?? driver?.defaults.timeoutMs ?? 300_000,
      probeTimeoutMs: settings.probe_timeout ?? 10_000,
      stopTimeoutMs: settings.stop_timeout ?? driver?.defaults.stopTimeoutMs ?? 10_000,
    };
  }

  private settings() {
    const { checker, path } = this;
    const given = this.expanded();
    const wanted = dig(given, ['driver']) ?? undefined;
    const driver = driverNamed(wanted);
    if (wanted !== undefined && !driver) {
      const hint = suggest(asText(wanted), drivenSchemas.keys(), 'Drivers');
      if (wanted !== FAULTY) checker.fault([...path, 'driver'], `there is no driver "${asText(wanted)}"`, hint);
      // Its other keys may be that driver's, so only its place is read.
      return { settings: checker.check(serviceSchema, { role: dig(given, ['role']) }, path) ?? {}, driver };
    }
    const schema = (driver && drivenSchemas.get(driver.name)) ?? serviceSchema;
    return { settings: checker.check(schema as z.ZodMiniType<Settings>, given, path) ?? {}, driver };
  }

  /** The service with references expanded, except in commands, which are sh's, and in `env`, which is read apart. */
  private expanded(): unknown {
    const raw = this.declared.get(this.name);
    if (!isMap(raw)) return raw;
    const expand = (value: unknown, ...inner: string[]) =>
      this.context.references.expand(value, [...this.path, ...inner]);
    const entries = Object.entries(raw).map(([key, value]) => {
      if (key === 'once' && isMap(value) && 'key' in value)
        return [key, { ...value, key: expand(value.key, key, 'key') }];
      return [
        key,
        key === 'env' || key === 'hooks' || PROGRAMS.some((program) => program === key) ? value : expand(value, key),
      ];
    });
    return Object.fromEntries(entries);
  }

  private sharding({ sharded }: DriverDefinition, driver: DriverUse, settings: Settings): Sharding | undefined {
    const { name: service, context } = this;
    const isGiven = (key: string) => (dig(this.declared.get(service), [key]) ?? undefined) !== undefined;
    const nodesOf = (role: string, at: Path) => this.nodes(role, at, false);
    return sharded && readSharding(sharded, settings, { ...context, service, driver, isGiven, nodesOf });
  }

  private nodes(role: string | undefined, at: Path, mayBeNone = true): string[] {
    if (role === undefined) return [CONTROLLER];
    const { roles } = this.context;
    this.roles.push(role);
    const nodes = roles.get(role);
    if (!nodes) this.checker.fault(at, `no pool or node has the role "${role}"`, suggest(role, roles.keys(), 'Roles'));
    else if (nodes.length === 0 && !mayBeNone) this.checker.fault(at, `no node has the role "${role}"`);
    else if (nodes.length === 0) {
      const message = `service "${this.name}" runs nowhere: no node has the role "${role}"`;
      this.checker.problems.warn(this.checker.document.at(at), message);
    }
    return nodes ?? [];
  }

  private commands(settings: Settings, content: ServiceFiles): Service['commands'] {
    const commands: Service['commands'] = {};
    for (const program of PROGRAMS) {
      const given = settings[program];
      if (given === undefined) continue;
      const isLong = typeof given === 'object';
      const [command, at] = isLong ? [given.run, [...this.path, program, 'run']] : [given, [...this.path, program]];
      commands[program] = this.command(content, program, command, at);
    }
    return commands;
  }

  private command(content: ServiceFiles, user: FileUser, command: string, at: Path): string {
    const reference = /\$\{[\w-]+\.[\w.-]+\}/.exec(command)?.[0];
    if (reference && !/^\$\{\w+-/.test(reference)) {
      const message = `${reference} is not expanded in a command; pass it through env`;
      this.checker.problems.warn(this.checker.document.at(at, reference), message);
    }
    return content.addCommand(user, command, at);
  }

  private env(): Service['env'] {
    const { references } = this.context;
    const given = dig(this.declared.get(this.name), ['env']);
    const env: Service['env'] = [];
    for (const [name, value] of Object.entries(isMap(given) ? given : {})) {
      const secret = isSecret(value);
      const at = [...this.path, 'env', name];
      if (!this.checker.isName(at, ENV_NAME, ENV_RULE) || (isMap(value) && !secret)) continue;
      const written = asText(secret ? value.secret : value);
      const text = references.text(written, secret ? [...at, 'secret'] : at, secret, ({ source, path }, position) =>
        this.checkReference(source, path, position),
      );
      if (text === FAULTY) continue;
      const literal = text.filter((part) => typeof part === 'string').join('');
      if (Buffer.byteLength(name + literal) > LONGEST_ENV_BYTES) {
        this.checker.fault(at, `env ${name} is past Linux's limit of 128 KB`, 'Pass it as a file or a template.');
      }
      if (secret && text.every((part) => typeof part === 'string')) references.secrets.add(literal);
      env.push([name, { text, secret }]);
    }
    return env.sort(([a], [b]) => (a < b ? -1 : 1));
  }

  private checkTemplate(template: Template): void {
    try {
      for (const {
        path: [source = '', ...path],
        ...place
      } of variablesOf(template)) {
        const position = { file: template.origin, ...place };
        if (source === 'vars') this.context.references.checkVar(path, position);
        else {
          this.checkReference(source, path, position);
          template.reads.push({ source, path });
        }
      }
    } catch (error) {
      if (!(error instanceof MusterError)) throw error;
      for (const { message, ...position } of error.problems) this.checker.problems.add(position, message);
    }
  }

  private checkReference(source: string, [key, user]: string[], position: Position): void {
    const { problems } = this.checker;
    if (source === 'self') {
      if (key === undefined || SELF_FIELDS.some((field) => field === key)) return;
      problems.add(position, `self has no "${key}"`, suggest(key, SELF_FIELDS, 'Fields'));
      return;
    }
    // A service may know where its own members are, as that does not wait for any of them to boot.
    if (source === this.name && key === 'addresses') return;
    if (!this.need(source, position, 'refers to') || key === undefined || BUILT_IN_OUTPUTS.includes(key)) return;
    const other = this.declared.get(source);
    const driver = dig(other, ['driver']);
    const { administer, replication, sharded } = driverNamed(driver) ?? {};
    const logins = replication ?? sharded;
    const own = [...(replication ? LED_OUTPUTS : []), ...(sharded ? ['sets'] : []), ...(logins?.outputNames ?? [])];
    const driven: readonly string[] = [...DRIVER_OUTPUTS, ...(administer ? TLS_OUTPUTS : own)];
    if (logins && key === 'users' && user !== undefined) {
      const users = Object.keys(dig(other, ['users']) ?? {});
      if (!users.includes(user))
        problems.add(position, `service "${source}" has no user "${user}"`, suggest(user, users, 'Users'));
    }
    if (driver && driven.includes(key)) return;
    if (dig(other, ['boot']) || dig(other, ['once'])) return;
    const message = `service "${source}" has no output "${key}", and no boot or once program that could write it`;
    problems.add(position, message, suggest(key, [...BUILT_IN_OUTPUTS, ...(driver ? driven : [])], 'Outputs'));
  }

  private need(other: string, position: Position, how: string): boolean {
    if (!this.declared.has(other)) {
      const message = `service "${this.name}" ${how} "${other}", which is not in this plan`;
      this.checker.problems.add(position, message, suggest(other, this.declared.keys(), 'Services'));
      return false;
    }
    if (!this.needs.has(other)) this.needs.set(other, position);
    return true;
  }
}
