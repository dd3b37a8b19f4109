import { cassandra } from './cassandra/index.ts';
import { etcd } from './etcd/index.ts';
import type { DriverDefinition } from './interface.ts';
import { memcached } from './memcached/index.ts';

export const drivers: DriverDefinition[] = [cassandra, etcd, memcached];
