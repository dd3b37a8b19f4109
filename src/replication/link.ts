import type { Clock } from '../base/clock.ts';
import { messageOf } from '../base/errors.ts';
import { backoffMs } from '../base/retry.ts';
import { within } from '../base/within.ts';
import type { Changes, Store, Write } from '../store/interface.ts';
import {
  type Charter,
  decodeRecord,
  encodeRecord,
  memberIn,
  type Report,
  type Succession,
  setKeys,
} from './charter.ts';

const RECONNECT_MS = { first: 50, longest: 1000 };
/** A store that takes longer than this may be on the very machine that has gone. */
const POKE_MS = 600;
const KEPT_SUCCESSIONS = 500;

export interface LinkOptions {
  clock: Clock;
  prefix: string;
  connect(): Promise<Store>;
  onNews(): void;
}

/** Writes a set's record if it is still at `revision`, and with the end of an election its history too. */
export function writeCharter(
  store: Store,
  prefix: string,
  from: { charter?: Charter | null; revision: number },
  next: Charter,
  nowMs: number,
) {
  const key = prefix + setKeys.charter;
  const writes: Write[] = [{ put: key, value: encodeRecord(next) }];
  const { charter } = from;
  if (charter?.election && !next.election && charter.epoch === next.epoch) {
    const { epoch } = next;
    const { cause, openedMs } = charter.election;
    const [was = '', to = ''] = [charter, next].map(({ leader }) => memberIn(charter, leader)?.node);
    const succession: Succession = { epoch, cause, from: was, to, openedMs, endedMs: nowMs };
    writes.push(
      { put: prefix + setKeys.succession(epoch), value: encodeRecord(succession) },
      { delete: prefix + setKeys.succession(epoch - KEPT_SUCCESSIONS) },
      { deletePrefix: prefix + setKeys.reports },
    );
  }
  return store.transact({ conditions: [{ key, revision: from.revision }], writes });
}

/** Follows a set in the cluster store, through any failure of that. */
export class Link {
  /** Null if the store has none, and undefined while it cannot be read. */
  charter: Charter | null | undefined;
  readonly reports = new Map<string, Report>();
  fault: string | undefined;
  private readonly options: LinkOptions;
  private store: Store | undefined;
  private revision = 0;
  private seenRevision = 0;
  private awaitedRevision = 0;

  constructor(options: LinkOptions) {
    this.options = options;
  }

  /** It has yet to hear of its own last write. */
  get isBehind(): boolean {
    return this.charter !== undefined && this.seenRevision < this.awaitedRevision;
  }

  /** Ends only by rejecting, when the signal aborts. */
  async follow(signal: AbortSignal): Promise<never> {
    const { clock, prefix, connect, onNews } = this.options;
    for (let failures = 1; ; failures++) {
      try {
        this.store = await connect();
        for await (const changes of this.store.watch(prefix + setKeys.live, signal)) {
          this.take(changes);
          failures = 1;
          onNews();
        }
      } catch (error) {
        signal.throwIfAborted();
        this.fault = messageOf(error);
      } finally {
        const { store } = this;
        [this.store, this.charter, this.revision, this.awaitedRevision] = [undefined, undefined, 0, 0];
        this.reports.clear();
        await store?.close();
      }
      onNews();
      await clock.sleep(backoffMs(failures, RECONNECT_MS.first, RECONNECT_MS.longest), signal);
    }
  }

  /** False if another was first. */
  write(next: Charter): Promise<boolean> {
    const { prefix, clock } = this.options;
    const from = { charter: this.charter, revision: this.revision };
    return this.send((store) => writeCharter(store, prefix, from, next, clock.now()));
  }

  /** Its condition keeps a late one from taking the place of a later epoch's. */
  report(id: string, report: Report): Promise<boolean> {
    const { prefix } = this.options;
    const conditions = [{ key: prefix + setKeys.charter, revision: this.revision }];
    const writes = [{ put: prefix + setKeys.reports + id, value: encodeRecord(report) }];
    return this.send((store) => store.transact({ conditions, writes }));
  }

  /** Whether the store answers, and has the record that this has. If not, another way to it is tried. */
  async poke(): Promise<boolean> {
    const { store } = this;
    if (!store) return false;
    try {
      const entry = await within(store.get(this.options.prefix + setKeys.charter), POKE_MS, 'the cluster store');
      return entry !== undefined && entry.revision <= this.revision;
    } catch {
      store.reconnect?.();
      return false;
    }
  }

  private async send(write: (store: Store) => Promise<number | undefined>): Promise<boolean> {
    const { store } = this;
    const revision = store && (await write(store));
    if (revision !== undefined && store === this.store) this.awaitedRevision = revision;
    return revision !== undefined;
  }

  private take({ revision, puts, deletes }: Changes): void {
    const { prefix } = this.options;
    const idIn = (key: string) => key.slice((prefix + setKeys.reports).length);
    this.charter ??= null;
    for (const key of deletes) {
      if (key === prefix + setKeys.charter) [this.charter, this.revision] = [null, 0];
      else this.reports.delete(idIn(key));
    }
    for (const entry of puts) {
      if (entry.key === prefix + setKeys.charter) [this.charter, this.revision] = [decodeRecord(entry), entry.revision];
      else this.reports.set(idIn(entry.key), decodeRecord(entry));
    }
    [this.seenRevision, this.fault] = [revision, undefined];
  }
}
