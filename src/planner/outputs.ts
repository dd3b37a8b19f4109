import type { Json } from '../../lib/index.js';
import { endpoint } from '../base/endpoint.ts';
import {
  type DRIVER_OUTPUTS,
  type DriverUse,
  driverOn,
  inOrderOfPriority,
  type Service,
  type TLS_OUTPUTS,
} from '../plan/model.ts';
import { adminOf } from './credentials.ts';
import { memberKey, type Passwords, type Records } from './records.ts';
import type { Situation } from './steps.ts';

/** What the driver of a store that has passwords tells its clients. It is pure. */
export type DriverOutputs = (driver: DriverUse, entrance: Entrance) => Record<string, Json>;

type Known = Pick<Situation, 'records' | 'driverOutputs'>;

export interface Entrance {
  addresses: string[];
  endpoints: string[];
  /** For a URL that can name only one member: the endpoint of the first in priority. */
  preferred: string;
  passwords: Passwords;
}

/**
 * What a service tells the others. Only its planned members count, so that a leaver drops out of its
 * dependants' configuration before it is stopped. Where members disagree, the first has the say.
 */
export function outputsOf(service: Service, known: Known): Record<string, Json> {
  const { records } = known;
  const members = [];
  const written = [];
  for (const node of service.nodes) {
    const address = records.nodes.get(node)?.address;
    if (address === undefined) continue;
    const outputs = records.members.get(memberKey(service.name, node))?.outputs ?? {};
    written.push(outputs);
    members.push(Object.defineProperty({ ...outputs, node, address }, 'toString', { value: () => node }));
  }
  const once = service.commands.once ? records.once.get(service.name)?.outputs : undefined;
  const shared = Object.fromEntries([...written.reverse(), once ?? {}].flatMap(Object.entries));
  const addresses = members.map(({ address }) => address);
  return { ...shared, ...(service.driver && drivenOutputs(service, service.driver, known)), addresses, members };
}

function drivenOutputs(service: Service, driver: DriverUse, { records, driverOutputs }: Known): Record<string, Json> {
  const endpointsOf = (nodes: string[]) =>
    nodes.flatMap((node) => {
      const { port, address = records.nodes.get(node)?.address } = driverOn(service, node) ?? driver;
      return address === undefined ? [] : endpoint(address, port);
    });
  const { name, port, led, isReplicated } = driver;
  const endpoints = endpointsOf(service.nodes);
  const url = isReplicated ? endpoints.map((each) => `https://${each}`).join(',') : `${name}://${endpoints.join(',')}`;
  const common: Record<(typeof DRIVER_OUTPUTS)[number], Json> = { port, endpoints, admin_url: url };
  const generated = records.credentials.get(adminOf(service.name))?.passwords;
  const passwords = driver.isExternal ? { admin: '', replication: '', users: {} } : generated;
  const [preferred = ''] = endpointsOf(inOrderOfPriority(service));
  const addresses = service.nodes.flatMap((node) => records.nodes.get(node)?.address ?? []);
  const sets = service.sharding?.sets.map((set) => [set.name, { endpoints: endpointsOf(set.nodes) }]);
  return {
    ...common,
    ...tlsOutputs(service, records),
    ...(generated && { ca_cert: records.authority?.cert ?? '' }),
    ...(generated && led && { health_port: led.healthPort }),
    ...(passwords && driverOutputs?.(driver, { addresses, endpoints, preferred, passwords })),
    ...(sets && { sets: Object.fromEntries(sets) }),
  };
}

function tlsOutputs({ name }: Service, records: Records): Record<(typeof TLS_OUTPUTS)[number], Json> | undefined {
  const pair = records.credentials.get(adminOf(name))?.pair;
  return pair && { ca_cert: records.authority?.cert ?? '', client_cert: pair.cert, client_key: pair.key };
}
