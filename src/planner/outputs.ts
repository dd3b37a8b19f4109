import type { Json } from '../../lib/index.js';
import { endpoint } from '../base/endpoint.ts';
import type { DRIVER_OUTPUTS, DriverUse, Service } from '../plan/model.ts';
import { memberKey, type Records } from './records.ts';

/**
 * What a service tells the others. Only its planned members count, so that a leaver drops out of its
 * dependants' configuration before it is stopped. Where members disagree, the first has the say.
 */
export function outputsOf(service: Service, records: Records): Record<string, Json> {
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
  return { ...shared, ...(service.driver && driverOutputs(service.driver, addresses)), addresses, members };
}

function driverOutputs({ name, port }: DriverUse, addresses: string[]): Record<(typeof DRIVER_OUTPUTS)[number], Json> {
  const endpoints = addresses.map((address) => endpoint(address, port));
  return { port, endpoints, admin_url: `${name}://${endpoints.join(',')}` };
}
