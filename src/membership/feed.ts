import type { Changes, Store } from '../store/interface.ts';
import { type Departure, decode, keys, type MemberRecord, type Stored, type Versioned } from './records.ts';
import { type Roster, rosterOf } from './roster.ts';

/** A group's records, parsed, and kept up to date by whoever owns it. */
export class Mirror {
  revision = 0;
  private readonly prefix: string;
  private readonly members = new Map<string, Versioned<MemberRecord>>();
  private readonly beats = new Map<string, Stored['beat']>();
  private change: Versioned<Stored['change']> | undefined;
  private latest: Roster | undefined;

  constructor(prefix: string) {
    this.prefix = prefix;
  }

  /** It stays as it is when the mirror moves on. */
  get roster(): Roster {
    const { prefix, change } = this;
    this.latest ??= rosterOf({ prefix, change, members: new Map(this.members), beats: new Map(this.beats) });
    return this.latest;
  }

  apply({ revision, puts, deletes }: Changes): void {
    for (const entry of puts) {
      const [kind, id] = this.parse(entry.key);
      if (kind === 'beats') this.beats.set(id, decode('beat', entry));
      if (kind === 'members') this.members.set(id, { value: decode('member', entry), revision: entry.revision });
      if (kind === 'change') this.change = { value: decode('change', entry), revision: entry.revision };
    }
    for (const [kind, id] of deletes.map((key) => this.parse(key))) {
      if (kind === 'beats') this.beats.delete(id);
      if (kind === 'members') this.members.delete(id);
      if (kind === 'change') this.change = undefined;
    }
    if (puts.length + deletes.length > 0) this.latest = undefined;
    this.revision = revision;
  }

  private parse(key: string): [kind: string, id: string] {
    const [kind = '', id = ''] = key.slice(this.prefix.length + keys.live.length).split('/');
    return [kind, id];
  }
}

export async function readRoster(store: Store, prefix: string): Promise<Roster> {
  const mirror = new Mirror(prefix);
  mirror.apply({ revision: 0, puts: await store.list(prefix + keys.live), deletes: [] });
  return mirror.roster;
}

export async function readDeparture(store: Store, prefix: string, id: string): Promise<Departure | undefined> {
  const entry = await store.get(prefix + keys.departure(id));
  return entry && decode('departure', entry).how;
}

/** Follows a group in the store until the signal aborts, and calls `onNews` at each change and if it fails. */
export class Feed {
  readonly ended: Promise<void>;
  private readonly mirror: Mirror;
  private awaitedRevision = 0;
  private hasLoaded = false;
  private failure: { error: unknown } | undefined;

  constructor(store: Store, prefix: string, signal: AbortSignal, onNews: () => void) {
    this.mirror = new Mirror(prefix);
    const follow = async () => {
      for await (const changes of store.watch(prefix + keys.live, signal)) {
        this.mirror.apply(changes);
        this.hasLoaded = true;
        onNews();
      }
    };
    this.ended = follow().catch((error) => {
      this.failure = { error };
      onNews();
    });
  }

  /** Undefined until it has caught up with its reader's own writes. Throws once the watch has failed. */
  current(): Roster | undefined {
    if (this.failure) throw this.failure.error;
    return this.hasLoaded && this.mirror.revision >= this.awaitedRevision ? this.mirror.roster : undefined;
  }

  /** After a write, with its revision. One that was rejected has none, and nothing to catch up with. */
  expect(revision: number | undefined): void {
    if (revision !== undefined) this.awaitedRevision = revision;
  }
}
