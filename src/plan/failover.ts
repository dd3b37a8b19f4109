// The keys that every replica set has whose members' agents fail it over.

import type * as z from 'zod/mini';
import { suggest } from '../base/suggest.ts';
import type { Replication } from '../drivers/interface.ts';
import type { Policy } from '../replication/charter.ts';
import type { Checker } from './checker.ts';
import type { Path } from './document.ts';
import { DEFAULT_FAILOVER_MS, failoverTimeout, listOf, name, optional, port } from './fields.ts';
import type { ClusterStore } from './model.ts';

const HEALTH_PORT_OFFSET = 10_000;

export const failoverKeys = {
  failover_priority: optional(
    listOf(name),
    'Nodes. The first leads at first, and the order breaks ties in a failover.',
  ),
  failover_timeout: optional(failoverTimeout, 'How long the leader may be silent. Default 3s.'),
  health_port: optional(port, "The agent's port for /primary and /replica, and for its peers. Default: port + 10000."),
};

export type FailoverSettings = Partial<z.output<z.ZodMiniObject<typeof failoverKeys>>>;

export function readLed(
  checker: Checker,
  path: Path,
  settings: FailoverSettings,
  own: number,
  store: ClusterStore['kind'],
) {
  const healthPort = settings.health_port ?? own + HEALTH_PORT_OFFSET;
  if (healthPort > 65_535)
    checker.fault([...path, 'port'], `port ${own} leaves no default for health_port`, 'Set that too.');
  return { store, healthPort };
}

export function readPolicy(
  checker: Checker,
  service: { name: string; nodes: string[]; options: Record<string, unknown> },
  settings: FailoverSettings,
  replication: Replication<Record<string, unknown>>,
): Policy {
  const { nodes, options } = service;
  const { failover_priority: priority = [], failover_timeout: timeoutMs = DEFAULT_FAILOVER_MS } = settings;
  priority.forEach((node, index) => {
    const at = ['services', service.name, 'failover_priority', index];
    if (!nodes.includes(node))
      checker.fault(at, `"${service.name}" has no member on "${node}"`, suggest(node, nodes, 'Nodes'));
    else if (priority.indexOf(node) < index) checker.fault(at, `failover_priority names "${node}" twice`);
  });
  return {
    timeoutMs,
    priority,
    acknowledgement: replication.acknowledgement(options),
    isForgetful: replication.isForgetful ?? false,
    isEveryoneWritable: replication.isEveryoneWritable?.(options) ?? false,
  };
}
