// What can be checked of services with drivers once all of them are known.

import type { Checker } from './checker.ts';
import { driverOn, isExternal, isReplicaSet, isSharded, type Service } from './model.ts';
import { driverNamed } from './peering.ts';

/** Each write goes to every voter, so more of them only slow it down. */
const MOST_VOTERS = 9;

export function checkVoters(checker: Checker, services: Service[]): void {
  for (const { name, nodes, policy } of services.filter((each) => isReplicaSet(each) && !isSharded(each))) {
    const [path, { length }] = [['services', name], nodes];
    if (length > MOST_VOTERS) {
      checker.keyFault(
        path,
        `"${name}" has ${length} voters, which is past the limit of ${MOST_VOTERS}`,
        'Use 3 or 5.',
      );
    } else if (policy?.acknowledgement === 'enforced' && length === 2) {
      const message = `"${name}" is a pair: while one member is down, the other goes on alone, and its writes have one copy`;
      checker.problems.warn(checker.document.keyAt(path), message);
    } else if (!policy && length > 0 && length % 2 === 0) {
      const message = `"${name}" has an even number of voters: ${length} tolerate no more failures than ${length - 1}`;
      checker.problems.warn(checker.document.keyAt(path), message);
    }
  }
}

export function checkDataFolders(checker: Checker, services: Service[]): void {
  services.forEach(({ name, nodes, driver }, index) => {
    const folder = driver?.dataFolder;
    const isRival = (other: Service) =>
      other.driver?.dataFolder === folder && other.nodes.some((node) => nodes.includes(node));
    const rival = folder && services.slice(0, index).find(isRival);
    if (rival) checker.fault(['services', name, 'data_dir'], `"${name}" would share ${folder} with "${rival.name}"`);
  });
}

function portsOf(service: Service, node: string): number[] {
  const driver = driverOn(service, node);
  const ports = driver ? (driverNamed(driver.name)?.ports?.(driver) ?? [driver.port]) : [];
  return driver?.led ? [...ports, driver.led.healthPort] : ports;
}

export function checkPorts(checker: Checker, services: Service[]): void {
  const users = new Map<string, string>();
  for (const service of services.filter((each) => each.driver && !isExternal(each))) {
    const { name, nodes } = service;
    const places = nodes.flatMap((node) => portsOf(service, node).map((port) => `port ${port} of ${node}`));
    for (const place of places) {
      const other = users.get(place);
      users.set(place, name);
      if (other === undefined) continue;
      const by = other === name ? 'twice' : `as "${other}" does`;
      checker.fault(['services', name, 'port'], `"${name}" listens on ${place}, ${by}`, 'Give it another port.');
      break;
    }
  }
}
