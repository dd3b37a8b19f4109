import { ask, HOSTS, launchOn } from './hosts.ts';

const [CLIENT_PORT, PEER_PORT] = [2379, 2380];

/** An etcd on every host, with its default timing, for a contender that does not bring its own. */
export function plainEtcd(lab) {
  const at = (node, port) => `${lab.host(node).address}:${port}`;
  const endpoints = HOSTS.map((node) => at(node, CLIENT_PORT));
  const etcdctl = (...words) => ask(lab, 'etcdctl', `--endpoints=${endpoints}`, '--dial-timeout=1s', ...words);
  return {
    endpoints,
    launch: (node) =>
      launchOn(lab.host(node), 'etcd', [
        'etcd',
        `--name=${node}`,
        '--data-dir=/srv/etcd',
        `--initial-cluster=${HOSTS.map((each) => `${each}=http://${at(each, PEER_PORT)}`)}`,
        ...['listen', 'advertise'].map((use) => `--${use}-client-urls=http://${at(node, CLIENT_PORT)}`),
        ...['listen', 'initial-advertise'].map((use) => `--${use}-peer-urls=http://${at(node, PEER_PORT)}`),
      ]),
    checkHealth: () => etcdctl('endpoint', 'health'),
    async leadFrom(node) {
      const members = (await etcdctl('member', 'list')).split('\n').map((line) => line.split(', '));
      const [id] = members.find(([, , name]) => name === node);
      await etcdctl('move-leader', id);
    },
  };
}
