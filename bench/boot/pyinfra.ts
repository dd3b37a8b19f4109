import { TOOLS } from '../support/tools.ts';

export function pyinfra({ tiers, hosts, commands, sshConfig }) {
  const data = JSON.stringify({ ssh_user: 'sre', ssh_config_file: sshConfig });
  const inventory = tiers.map(
    (tier) => `${tier.name} = (${JSON.stringify(tier.hosts.map((host) => host.address))}, ${data})`,
  );
  // One operation for both commands, so that no host waits for its tier between them.
  const operations = tiers.map(
    ({ name }) => `if "${name}" in host.groups:\n    server.shell(["${commands.boot}", "${commands.ready}"])`,
  );
  const deploy = ['from pyinfra import host', 'from pyinfra.operations import server', ...operations];
  return {
    files: { 'inventory.py': inventory.join('\n'), 'deploy.py': deploy.join('\n') },
    argv: [
      TOOLS.pyinfra,
      '--yes',
      '--parallel',
      String(hosts.length),
      '--fail-percent',
      '0',
      'inventory.py',
      'deploy.py',
    ],
  };
}
