import { expect, test } from 'vitest';
import { faultsOf, load } from '../support/plans.ts';

const planOf = (top, count = 3) => `name: shop
pools:
  app: { provider: local, count: ${count}, roles: [consensus] }
  far: { provider: ssh, hosts: { far-1: a.example.net } }
${top}
`;

test.each([
  ['cluster_store: etcd://a.example.net', 'A deployment has one cluster store'],
  ['certificate_lifetime: 1s', 'certificate_lifetime'],
  ['roles: { far: { requires: [consensus] } }', '"consensus"'],
  ['nodes: { far-1: { roles: [consensus] } }', 'A host cannot reach a local node'],
  ['services: { ring: { role: far, hooks: {} } }', '"far-1" cannot reach on the local node "app-1"'],
  ['services: { consensus: { role: app, run: x } }', 'the service "consensus" is the cluster store'],
  ['services: { kv: { driver: etcd, role: app, port: 2480 } }', 'listens on port 2480 of app-1'],
  ['services: { kv: { driver: etcd, role: app, peer_port: 2379 } }', 'listens on port 2379 of app-1, twice'],
  ['services: { kv: { driver: etcd, role: app, hooks: {} } }', 'unknown key "hooks"'],
  ['services: { kv: { driver: etcd, role: app, settings: { data-dir: /x } } }', '"data-dir" cannot be set'],
  ['services: { kv: { driver: etcd, role: app, settings: { --debug: true } } }', 'without its dashes'],
])('%s is refused: %s', (top, message) => {
  const error = faultsOf(planOf(top));
  expect([error.problems.length, error.message]).toEqual([1, expect.stringContaining(message)]);
});

test('an even number of voters is warned of, and too many are refused', () => {
  const warnings = (count) => load(planOf('', count)).warnings;
  expect([1, 3, 9].flatMap(warnings)).toEqual([]);
  expect(warnings(4)).toEqual([expect.stringContaining('4 tolerate no more failures than 3')]);
  expect(faultsOf(planOf('', 11)).message).toContain('past the limit of 9');
});

test("a fault in an existing etcd's URL is found with the plan's others", () => {
  const faultIn = (url) => faultsOf(`name: shop\ncluster_store: "${url}"\n`).message;
  expect(faultIn('a.example.net:2379')).toContain('muster.yaml:2:16: the etcd URL must start with etcd://');
  expect(faultIn('etcd://a.example.net?ca=ca.pem')).toMatch(/ca.pem does not exist/);
  expect(faultIn('etcd://ann:hunter2@a.example.net')).not.toContain('hunter2');
});
