import { join } from 'node:path';
import { stringify } from 'yaml';
import { TOOLS } from '../support/tools.ts';

export function muster({ tiers, commands, folder, sshConfig }) {
  const pools = tiers.map(({ name, hosts }) => [
    name,
    {
      provider: 'ssh',
      ssh: { config: sshConfig },
      hosts: Object.fromEntries(hosts.map((host) => [host.name, host.target])),
    },
  ]);
  const services = tiers.map(({ name }, index) => [
    `s${index + 1}`,
    { role: name, ...(index > 0 && { needs: [`s${index}`] }), ...commands },
  ]);
  const plan = { name: 'bench', pools: Object.fromEntries(pools), services: Object.fromEntries(services) };
  const flags = ['-f', join(folder, 'muster.yaml'), '--state', join(folder, 'state')];
  return {
    files: { 'muster.yaml': stringify(plan) },
    argv: [TOOLS.muster, 'apply', '--yes', ...flags],
    afterwards: [[TOOLS.muster, 'destroy', '--yes', ...flags]],
  };
}
