import type { DriverDefinition } from '../interface.ts';
import { check, serviceKeys } from './keys.ts';

export const cassandra: DriverDefinition<typeof serviceKeys> = {
  name: 'cassandra',
  // A hook streams a node's share of the data, and a server that stops first flushes its memtables.
  defaults: { port: 9042, timeoutMs: 3_600_000, stopTimeoutMs: 120_000 },
  serviceKeys,
  fixedKeys: ['cluster_name', 'site', 'rack', 'num_tokens', 'storage_port', 'data_dir'],
  check,
  create: async (context) => (await import('./driver.ts')).createDriver(context),
};
