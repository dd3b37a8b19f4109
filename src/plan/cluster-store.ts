// Which cluster store a plan has: an etcd that it names, one on its consensus nodes, or a SQLite file.

import { accessOf } from '../etcd/access.ts';
import type { Checker } from './checker.ts';
import {
  type ClusterStore,
  CONSENSUS,
  dig,
  isExternal,
  isLed,
  isMap,
  isReplicaSet,
  type NodeSpec,
  type Service,
} from './model.ts';
import type { Environment } from './references.ts';

/** Not etcd's usual one, which stays free for a service of the user's. */
const CONSENSUS_PORT = 2479;

interface Surroundings {
  checker: Checker;
  roles: Map<string, string[]>;
  folder: string;
  environment: Environment;
}

export function readClusterStore(
  url: string | undefined,
  { checker, roles, folder, environment }: Surroundings,
): ClusterStore {
  const [voter] = roles.get(CONSENSUS) ?? [];
  if (url === undefined) return { kind: voter ? 'consensus' : 'sqlite' };
  if (voter) {
    const message = `the plan names an etcd, and also gives "${voter}" the role "${CONSENSUS}"`;
    checker.fault(['cluster_store'], message, 'A deployment has one cluster store. Take one of them out.');
  }
  const access = checker.attempt(['cluster_store'], () => accessOf(url, folder, environment));
  return { kind: 'existing', access: access ?? { endpoints: [], prefix: '' } };
}

/** Adds the service that the consensus role stands for. A plan may declare it, to give it settings. */
export function declareConsensus(checker: Checker, declared: Map<string, unknown>, store: ClusterStore): void {
  const own = declared.get(CONSENSUS);
  if (declared.has(CONSENSUS) && (dig(own, ['driver']) !== 'etcd' || (dig(own, ['role']) ?? CONSENSUS) !== CONSENSUS)) {
    const hint = `It takes "driver: etcd" and runs on the role "${CONSENSUS}". Give any other service another name.`;
    checker.keyFault(['services', CONSENSUS], `the service "${CONSENSUS}" is the cluster store`, hint);
  } else if (isMap(own) || store.kind === 'consensus') {
    declared.set(CONSENSUS, {
      driver: 'etcd',
      ...(own as object),
      role: CONSENSUS,
      port: dig(own, ['port']) ?? CONSENSUS_PORT,
    });
  }
}

/** What is on this machine's loopback or disk is out of a host's reach. */
export function checkReach(checker: Checker, services: Service[], nodes: NodeSpec[], store: ClusterStore): void {
  const local = new Set(nodes.flatMap(({ name, provider }) => (provider === 'local' ? name : [])));
  const remote = new Set(nodes.flatMap(({ name }) => (local.has(name) ? [] : name)));
  const localVoter = services.find(({ name }) => name === CONSENSUS)?.nodes.find((node) => local.has(node));
  for (const service of services) {
    const { name } = service;
    const usesStore = service.peering || isLed(service);
    const [away, here] = [remote, local].map((some) => service.nodes.find((node) => some.has(node)));
    const fault = (message: string, hint: string) => checker.fault(['services', name, 'role'], message, hint);
    if (service.driver?.dataFolder && service.nodes.filter((node) => local.has(node)).length > 1) {
      checker.fault(
        ['services', name, 'data_dir'],
        `the local nodes of "${name}" would share one data_dir`,
        'Take it out.',
      );
    }
    if (away === undefined) continue;
    if (isReplicaSet(service) && !isExternal(service) && here !== undefined) {
      fault(
        `"${name}" has members on the host "${away}" and the local node "${here}"`,
        'A host cannot reach a local node.',
      );
    } else if (usesStore && store.kind === 'sqlite') {
      const hint = `Add "roles: [${CONSENSUS}]" to a pool of 3 hosts, and Muster runs one there.
Or name one that exists: "cluster_store: etcd://HOST:2379".`;
      fault(`service "${name}" needs etcd as its cluster store, because "${away}" is not a local node`, hint);
    } else if (usesStore && localVoter !== undefined) {
      const message = `service "${name}" needs the cluster store, which "${away}" cannot reach on the local node "${localVoter}"`;
      fault(message, `Give the role "${CONSENSUS}" to hosts.`);
    }
  }
}
