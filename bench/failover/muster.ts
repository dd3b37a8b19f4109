import { writeTree } from '../../test/support/lab/tree.ts';
import { deploymentIn } from '../support/on-hosts.ts';
import { endpointsIn, HOSTS } from './hosts.ts';

/** A set with every default. `needed` is how many replicas the client waits for, where that is up to the client. */
export const musterWith = (driver, needed) => async (lab, folder) => {
  const { options, files = {} } = (await import(`../../test/support/stores/${driver}.ts`))[driver];
  writeTree(folder, files);
  const services = { db: { driver, role: 'pool', ...options } };
  const { muster, move, json } = deploymentIn(lab, folder, { services, become: true });
  /** `status` fails unless all is healthy, with every member a voter. */
  const leaderOf = async (service) =>
    (await json('status')).services.find(({ name }) => name === service).members.find(({ leader }) => leader);

  await move(HOSTS);
  const [{ port }, { db }] = [await leaderOf('db'), await json('outputs', '--show-secrets')];
  return {
    store: driver,
    endpoints: endpointsIn(lab, { port, password: db.admin_password }),
    needed,
    healthyLeader: async () => (await leaderOf('db')).node,
    leaderPid: async () => (await leaderOf('db')).pid,
    switchOver: () => muster('switchover', 'db'),
    leadEtcdFrom: (node) => muster('switchover', 'consensus', '--to', node),
  };
};
