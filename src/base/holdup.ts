import type { Holdup } from '../../lib/groups.js';

/** Who holds a change up, in which hook, and since when. */
export function holdupText({ node, hook, reported, since, heartbeat, failures, error }: Holdup): string {
  const time = since.replace(/\.\d+Z$/, 'Z');
  const duty = hook ? `its ${hook} hook` : 'its answer';
  if (heartbeat === 'unreachable') return `${node} is unreachable, and ${duty} has been awaited since ${time}`;
  if (!reported) return `${node} has yet to ${hook ? `finish ${duty}` : 'answer'}, in a change that began at ${time}`;
  const tries = failures > 0 ? `, which has failed ${failures === 1 ? 'once' : `${failures} times`}: ${error}` : '';
  return `${node} has been in ${duty} since ${time}${tries}`;
}
