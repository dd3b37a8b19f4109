import { join } from 'node:path';
import { stringify } from 'yaml';
import { TOOLS } from '../support/tools.ts';

export function ansible({ tiers, hosts, commands, folder, sshConfig }) {
  // Naming the interpreter saves the round trip that would discover it.
  const settings = `[defaults]
forks = ${hosts.length}
interpreter_python = /usr/bin/python3
timeout = 120

[ssh_connection]
pipelining = true
ssh_args = -F ${sshConfig} -o ControlMaster=auto -o ControlPersist=10m
control_path_dir = ${folder}
`;
  const inventory = tiers.flatMap((tier) => [`[${tier.name}]`, ...tier.hosts.map(inventoryLine)]);
  const playbook = tiers.map(({ name }) => ({
    hosts: name,
    gather_facts: false,
    tasks: [commands.boot, commands.ready].map((cmd) => ({ 'ansible.builtin.command': { cmd } })),
  }));
  return {
    files: {
      'ansible.cfg': settings,
      'inventory.ini': inventory.join('\n'),
      'playbook.yaml': stringify(playbook, { version: '1.1' }),
    },
    argv: [TOOLS.ansible, '-i', 'inventory.ini', 'playbook.yaml'],
    env: { ANSIBLE_CONFIG: join(folder, 'ansible.cfg'), ANSIBLE_HOME: folder, LC_ALL: 'C.UTF-8' },
  };
}

const inventoryLine = ({ name, address }) => `${name} ansible_host=${address} ansible_user=sre`;
