// The keys that make a service a peer group or a watcher: `driver`, `hooks`, `plugin` and `watch`.

import type * as z from 'zod/mini';
import type { Json } from '../../lib/index.js';
import { drivers } from '../drivers/index.ts';
import type { DriverDefinition } from '../drivers/interface.ts';
import { MOST_PEERS } from '../membership/records.ts';
import { HOOK_NAMES, type HookName } from '../membership/table.ts';
import type { Checker } from './checker.ts';
import type { Path } from './document.ts';
import { type FailoverSettings, readLed } from './failover.ts';
import { pick } from './fields.ts';
import { destinationOf } from './files.ts';
import { type DriverUse, isLed, isPeerGroup, type Peering, type Service } from './model.ts';
import type { serviceSchema } from './schema.ts';
import type { ServiceFiles } from './service-files.ts';
import type { ShardSettings } from './sharding.ts';

export type Settings = z.output<typeof serviceSchema> & { port?: number; data_dir?: string } & FailoverSettings &
  ShardSettings;

const WATCHER_HOOKS: HookName[] = ['startup', 'changing', 'stable'];

export const driverNamed = (name: unknown): DriverDefinition | undefined => drivers.find((each) => each.name === name);

export function readDriver(
  path: Path,
  driver: DriverDefinition,
  settings: Settings,
  { checker, content, store }: Reading,
): DriverUse {
  const given: Record<string, unknown> = settings;
  const options = pick(settings, driver.serviceKeys);
  driver.check?.(options, (inner, message) => checker.fault([...path, ...inner], message));
  for (const key of driver.fileKeys?.filter((each) => each in options) ?? []) {
    content.addFile(String(options[key]), [...path, key]);
    options[key] = destinationOf(String(options[key]));
  }
  const port = settings.port ?? driver.defaults.port;
  const { replication, sharded } = driver;
  const led = replication && readLed(checker, path, settings, port, store);
  const logins = replication ?? sharded;
  const fallbacks = {
    ...driver.fixed,
    ...(logins && { data_dir: null }),
    ...(led && { health_port: led.healthPort }),
    ...(sharded && { external: false }),
  };
  const fixed = Object.fromEntries(
    Object.entries(fallbacks).map(([key, fallback]) => [key, (given[key] ?? fallback) as Json]),
  );
  return {
    name: driver.name,
    port,
    options,
    fixed,
    isVolatile: driver.isVolatile ?? false,
    isReplicated: Boolean(driver.administer ?? logins),
    led,
    isSharded: sharded && true,
    isExternal: settings.external || undefined,
    dataFolder: logins && settings.data_dir,
    users: logins && !settings.external ? (logins.users?.(options) ?? []) : undefined,
  };
}

interface Reading {
  checker: Checker;
  content: ServiceFiles;
  store: Peering['store'];
  /** Copies what a command names, and gives it as it has to read. */
  command(text: string, at: Path): string;
}

export function readPeering(
  name: string,
  settings: Settings,
  isDriven: boolean,
  reading: Reading,
): Peering | undefined {
  const { checker, content, store } = reading;
  const path = ['services', name];
  const { watch, plugin, one_at_a_time: isOneAtATime = false } = settings;
  if (!isDriven && !settings.hooks && !plugin && !watch) return undefined;
  const hooks: Peering['hooks'] = {};
  for (const hook of HOOK_NAMES) {
    const [text, at] = [settings.hooks?.[hook], [...path, 'hooks', hook]];
    if (!text) continue;
    if (watch && !WATCHER_HOOKS.includes(hook)) {
      checker.keyFault(at, `a watcher has no ${hook} hook`, `Its hooks are ${WATCHER_HOOKS.join(', ')}.`);
    }
    hooks[hook] = reading.command(text, at);
  }
  return {
    group: watch ?? name,
    store,
    isWatcher: watch !== undefined,
    hooks,
    plugin: plugin && content.addPlugin(plugin, [...path, 'plugin']),
    isOneAtATime,
  };
}

/** What can be checked only once every service is known. */
export function checkGroups(checker: Checker, services: Service[]): void {
  const byName = new Map(services.map((service) => [service.name, service]));
  for (const { name, peering, nodes } of services) {
    if (!peering) continue;
    const path = ['services', name];
    const watched = byName.get(peering.group);
    if (watched && isLed(watched)) peering.isOfSet = true;
    else if (watched && !isPeerGroup(watched)) {
      const hint =
        'A peer group has hooks, a plugin or a driver such as memcached, and no watch of its own. A replica set that the agents fail over can be watched too.';
      checker.fault([...path, 'watch'], `"${peering.group}" is not a peer group, so it cannot be watched`, hint);
    }
    if (!peering.isWatcher && nodes.length > MOST_PEERS) {
      checker.keyFault(path, `service "${name}" is past the limit of 2,000 members for a peer group`);
    }
  }
}
