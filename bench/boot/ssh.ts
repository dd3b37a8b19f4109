/**
 * The floor: what a script can do with OpenSSH alone. All connections open at once, a tier waits only for its own,
 * and closing them is not timed.
 *
 * It keeps OpenSSH's default key exchange, as users do. From OpenSSH 9.0 to 9.9 that is sntrup761, which takes much
 * of the time here. pyinfra's SSH library lacks it and settles on the cheaper curve25519, so it can beat this floor.
 */
export function ssh({ tiers, commands, folder, sshConfig }) {
  const client = `ssh -F ${sshConfig} -S ${folder}/%h -o BatchMode=yes -n`;
  const forEachHost = ({ name, hosts }, command) =>
    `${name}=; for host in ${hosts.map((host) => host.target).join(' ')}; do ${command} & ${name}="$${name} $!"; done`;
  const waitFor = ({ name }) => `for job in $${name}; do wait $job; done`;
  const connect = `${client} -M -N -f $host`;
  const bringUp = `${client} $host '${commands.boot}' && ${client} $host '${commands.ready}'`;
  const script = [
    'set -e',
    ...tiers.map((tier) => forEachHost(tier, connect)),
    ...tiers.flatMap((tier) => [waitFor(tier), forEachHost(tier, bringUp), waitFor(tier)]),
  ];
  return { files: { 'floor.sh': `${script.join('\n')}\n` }, argv: ['sh', 'floor.sh'] };
}
