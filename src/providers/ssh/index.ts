import { existsSync } from 'node:fs';
import * as z from 'zod/mini';
import { resolvePath } from '../../base/paths.ts';
import {
  address,
  described,
  duration,
  filled,
  flag,
  keys,
  mapOf,
  matching,
  NAME,
  NAME_RULE,
  optional,
} from '../../plan/fields.ts';
import { parseTarget, TARGET } from '../../transports/ssh-target.ts';
import type { PoolNode, ProviderDefinition } from '../interface.ts';

/** The parts of a node's spec, as the ledger keeps them. */
export type SshMachine = { become: boolean; workDir: string };
export type SshAccess = {
  target: string;
  address?: string;
  config?: string;
  key?: string;
  jump?: string;
  nodeBinary?: string;
};

const target = matching(TARGET, 'an SSH target such as user@host or user@host:2222');

const hostKeys = {
  become: optional(flag, 'Works as root, through sudo -n.'),
  work_dir: optional(
    matching(/^~?(\/[^\0\n/]+)+\/?$/, 'a path that starts with / or ~/'),
    "Muster's folder on the host. Default ~/.muster, or /var/lib/muster with become.",
  ),
  node_binary: optional(filled, "A Node binary to upload to a host that has none. Default: Muster's own."),
};

const host = keys({
  ssh: described(target, 'user@host:port, or a name from the SSH config.'),
  address: optional(address, 'Where others reach it. Default: its SSH host.'),
  zone: optional(filled, 'Its failure domain, for ${self.zone}.'),
  ...hostKeys,
});

const poolKeys = {
  hosts: optional(mapOf(z.union([target, host])), 'The nodes, each with its SSH target.'),
  ssh: optional(
    keys({
      config: optional(filled, "An ssh_config file. Default: the user's own."),
      key: optional(filled, 'A private key file.'),
      jump: optional(matching(/^\w[\w.@:,[\]-]*$/, 'SSH targets with commas between'), 'Bastions to go through.'),
      connect_timeout: optional(duration, 'How long a new host has to answer. Default 2m.'),
    }),
    'How to connect.',
  ),
  ...hostKeys,
};

export const ssh: ProviderDefinition<typeof poolKeys> = {
  name: 'ssh',
  poolKeys,
  nodes(settings, { pool, folder, fault, isGiven }) {
    if (!isGiven('hosts')) fault(['hosts'], `pool "${pool}" needs hosts`);
    const file = (path: string | undefined, ...at: string[]) => {
      if (path === undefined) return undefined;
      if (!existsSync(resolvePath(folder, path))) fault(at, `file ${path} does not exist`);
      return resolvePath(folder, path);
    };
    const shared = {
      config: file(settings.ssh?.config, 'ssh', 'config'),
      key: file(settings.ssh?.key, 'ssh', 'key'),
      jump: settings.ssh?.jump,
      nodeBinary: file(settings.node_binary, 'node_binary'),
    };
    return Object.entries(settings.hosts ?? {}).map(([name, given]): PoolNode => {
      const path = ['hosts', name];
      const own = typeof given === 'string' ? { ssh: given } : given;
      if (!NAME.test(name)) fault(path, `"${name}" must be ${NAME_RULE}`);
      const become = own.become ?? settings.become ?? false;
      const workDir = own.work_dir ?? settings.work_dir ?? (become ? '/var/lib/muster' : '~/.muster');
      const nodeBinary = file(own.node_binary, ...path, 'node_binary') ?? shared.nodeBinary;
      const machine: SshMachine = { become, workDir: workDir.replace(/\/$/, '') };
      const access: SshAccess = { target: own.ssh, address: own.address, ...shared, nodeBinary };
      const { host, port } = parseTarget(own.ssh) ?? {};
      const place = port ? `${host}:${port}` : host;
      return { name, path, machine, access, place, zone: own.zone, patienceMs: settings.ssh?.connect_timeout };
    });
  },
  create: async (context) => new (await import('./provider.ts')).SshProvider(context),
};
