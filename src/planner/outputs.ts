import type { Json } from '../../lib/index.js';
import { endpoint } from '../base/endpoint.ts';
import {
  type DRIVER_OUTPUTS,
  type DriverUse,
  inOrderOfPriority,
  type Service,
  type TLS_OUTPUTS,
} from '../plan/model.ts';
import { adminOf } from './credentials.ts';
import { memberKey, type Passwords, type Records } from './records.ts';
import type { Situation } from './steps.ts';

/** What the driver of a set that agents fail over tells its clients. It is pure. */
export type DriverOutputs = (driver: DriverUse, entrance: Entrance) => Record<string, Json>;

export interface Entrance {
  addresses: string[];
  /** For a URL that can name only one member: the address of the first in priority. */
  preferred: string;
  passwords: Passwords;
}

/**
 * What a service tells the others. Only its planned members count, so that a leaver drops out of its
 * dependants' configuration before it is stopped. Where members disagree, the first has the say.
 */
export function outputsOf(
  service: Service,
  { records, driverOutputs }: Pick<Situation, 'records' | 'driverOutputs'>,
): Record<string, Json> {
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
  const { driver } = service;
  const driven = driver && { ...commonOutputs(driver, addresses), ...tlsOutputs(service, records) };
  const passwords = records.credentials.get(adminOf(service.name))?.passwords;
  const [preferred = ''] = inOrderOfPriority(service).flatMap((node) => records.nodes.get(node)?.address ?? []);
  const led = driver?.led &&
    passwords && {
      ca_cert: records.authority?.cert ?? '',
      health_port: driver.led.healthPort,
      ...driverOutputs?.(driver, { addresses, preferred, passwords }),
    };
  return { ...shared, ...driven, ...led, addresses, members };
}

function commonOutputs(
  { name, port, isReplicated }: DriverUse,
  addresses: string[],
): Record<(typeof DRIVER_OUTPUTS)[number], Json> {
  const endpoints = addresses.map((address) => endpoint(address, port));
  const url = isReplicated ? endpoints.map((each) => `https://${each}`).join(',') : `${name}://${endpoints.join(',')}`;
  return { port, endpoints, admin_url: url };
}

function tlsOutputs({ name }: Service, records: Records): Record<(typeof TLS_OUTPUTS)[number], Json> | undefined {
  const pair = records.credentials.get(adminOf(name))?.pair;
  return pair && { ca_cert: records.authority?.cert ?? '', client_cert: pair.cert, client_key: pair.key };
}
