import type { Notice } from '../../lib/fleet.js';
import { alarmChanges } from '../base/alarms.ts';
import { MusterError } from '../base/errors.ts';
import type { Family } from '../metrics/server.ts';
import type { Location } from './places.ts';
import { type Look, type Watcher, watch } from './watch.ts';

interface Exporting extends Pick<Watcher, 'intervalMs' | 'signal'> {
  tell(kind: Notice['kind'], message: string): Promise<void>;
  own(): Family[];
}

/** It looks for itself, so its figures stay fresh while a repair or another run is at work. It `ended` with the signal. */
export async function exportMetrics(location: Location, where: string, { tell, own, ...pace }: Exporting) {
  const [, bracketed, named = '127.0.0.1', port = ''] =
    /^(?:(?:\[([\da-f:.]+)\]|([\w.-]+)):)?(\d{1,5})$/i.exec(where) ?? [];
  if (!(Number(port) >= 1 && Number(port) <= 65_535))
    throw new MusterError('invalid', '--metrics takes PORT, or HOST:PORT');
  const [{ serveMetrics }, { deploymentFamilies }] = await Promise.all([
    import('../metrics/server.ts'),
    import('../metrics/deployment.ts'),
  ]);
  let [latest, families]: [Look | undefined, Family[]] = [undefined, []];
  const server = await serveMetrics(bracketed ?? named, Number(port), { deployment: location.name }, async () => [
    ...families,
    ...own(),
  ]);
  const onLook = async (look: Look) => {
    const changes = alarmChanges(latest?.status.alarms ?? [], look.status.alarms);
    [latest, families] = [look, deploymentFamilies(look)];
    for (const { kind, alarm } of changes) await tell(kind, alarm.message);
  };
  // Of a ledger that cannot be read, the time of the last look tells.
  return { ended: watch(location, { ...pace, onLook, onFault() {} }).finally(server.close) };
}
