import type { Group, GroupOptions } from '../../lib/groups.js';
import { systemClock } from '../base/clock.ts';
import { readRoster } from '../membership/feed.ts';
import { adoptMembers, markFailed, type Place } from '../membership/operator.ts';
import { keys } from '../membership/records.ts';
import { viewOf } from '../membership/view.ts';
import { connectStore } from '../store/index.ts';
import { ALL_SITES, checkedIdentity, checkedStore, DEFAULT_SITE, DEFAULT_TIMEOUT_MS, prefixOf } from './place.ts';

export function group({ store: address, clusterKey, site = DEFAULT_SITE, group: name }: GroupOptions): Group {
  const using = async <T>(use: (place: Place) => Promise<T>, isMade = false): Promise<T> => {
    const [own, spanning] = [prefixOf(clusterKey, site, name), prefixOf(clusterKey, ALL_SITES, name)];
    const store = await connectStore(checkedStore(address), isMade);
    try {
      const exists = async (prefix: string) => (await store.list(prefix + keys.live)).length > 0;
      const prefix = !(await exists(own)) && (await exists(spanning)) ? spanning : own;
      return await use({ name, clock: systemClock, store, prefix, timeoutMs: DEFAULT_TIMEOUT_MS });
    } finally {
      await store.close();
    }
  };
  return {
    members: () => using(async ({ store, prefix }) => viewOf(await readRoster(store, prefix))),
    markFailed: (member, options = {}) => using((place) => markFailed(place, member, options)),
    async adopt(members) {
      const identities = members.map((member) => checkedIdentity({ ...member, ...(site !== ALL_SITES && { site }) }));
      return using((place) => adoptMembers(place, identities), true);
    },
  };
}
