import { once } from 'node:events';
import type { CallOptions } from '@connectrpc/connect';
import { systemClock } from '../../base/clock.ts';
import { MusterError, Unreachable } from '../../base/errors.ts';
import { linkedSignal } from '../../base/signals.ts';
import { Wakeup } from '../../base/wakeup.ts';
import { within } from '../../base/within.ts';
import type { Api } from '../../etcd/connection.ts';
import type { Header, Pair, WatchReply } from '../../etcd/etcd_pb.ts';
import { under } from '../../etcd/keys.ts';
import type { Changes, Entry } from '../interface.ts';
import type { Keyspace } from './keyspace.ts';

const RESUME_PAUSE_MS = 25;
const CREATION_MS = 3000;

type Replies = AsyncIterator<WatchReply>;

/** Follows a prefix from one member to the next, and gathers its changes for a reader that may be slow. */
export class PrefixWatch {
  private readonly keyspace: Keyspace;
  private readonly prefix: string;
  private readonly wakeup = new Wakeup(systemClock);
  private readonly known = new Set<string>();
  /** Undefined stands for a deletion. The map itself is undefined while the reader has had all. */
  private unread: Map<string, Entry | undefined> | undefined;
  private revision = 0;
  private clusterId: bigint | undefined;

  constructor(keyspace: Keyspace, prefix: string) {
    this.keyspace = keyspace;
    this.prefix = prefix;
  }

  async *changes(callers: AbortSignal): AsyncGenerator<Changes> {
    const { signal, release } = linkedSignal(callers);
    let failure: { error: unknown } | undefined;
    const following = this.follow(signal).catch((error) => {
      failure = { error };
      this.wakeup.wake();
    });
    try {
      for (;;) {
        await this.wakeup.wait(callers);
        if (failure) throw failure.error;
        if (this.unread) yield this.take(this.unread);
      }
    } finally {
      release();
      await following;
    }
  }

  private take(unread: Map<string, Entry | undefined>): Changes {
    const changes: Changes = { revision: this.revision, puts: [], deletes: [] };
    for (const [key, entry] of unread) {
      if (entry) changes.puts.push(entry);
      else changes.deletes.push(key);
    }
    this.unread = undefined;
    return changes;
  }

  /** Every stream follows a listing, which covers any compaction, and proves that the member is not behind us. */
  private async follow(signal: AbortSignal): Promise<never> {
    for (; ; await systemClock.sleep(RESUME_PAUSE_MS, signal)) {
      await this.catchUp(signal);
      const stream = linkedSignal(signal);
      try {
        const open = (api: Api, options: CallOptions) => this.open(api, options, stream.signal);
        const replies = await this.keyspace.client.call(open, { tryMs: 0 }, signal);
        if (replies) await this.read(replies);
      } finally {
        stream.release();
      }
    }
  }

  private async catchUp(signal: AbortSignal): Promise<void> {
    const { clusterId, revision, entries } = await this.keyspace.list(this.prefix, signal);
    if (revision < this.revision || clusterId !== (this.clusterId ?? clusterId)) {
      throw new MusterError('failed', `${this.keyspace.client.title} has been restored from a copy, or replaced`);
    }
    const present = new Set(entries.map(({ key }) => key));
    for (const key of this.known) if (!present.has(key)) this.note(key, undefined);
    for (const entry of entries) if (entry.revision > this.revision) this.note(entry.key, entry);
    this.unread ??= new Map();
    [this.clusterId, this.revision] = [clusterId, revision];
    this.wakeup.wake();
  }

  private async open({ watch }: Api, options: CallOptions, signal: AbortSignal): Promise<Replies | undefined> {
    const create = { ...under(this.keyspace.prefix + this.prefix), startRevision: BigInt(this.revision + 1) };
    const replies = watch.watch(oneAndThenNothing({ create }, signal), { ...options, signal })[Symbol.asyncIterator]();
    const { value: first } = await within(replies.next(), CREATION_MS, 'a watch', signal);
    if (!first) throw new Unreachable('transient', 'it ended a watch at once');
    // A watch that is denied is created and cancelled in one reply, with no error.
    if (first.canceled) throw new Error(first.cancelReason);
    return (first.header as Header).clusterId === this.clusterId ? replies : undefined;
  }

  /** Returns when the stream ends, however it does. One reply never holds a part of a transaction. */
  private async read(replies: Replies): Promise<void> {
    for (;;) {
      const reply: WatchReply | undefined = (await replies.next().catch(() => undefined))?.value;
      if (!reply || reply.canceled) return;
      for (const { isDeletion, pair } of reply.events) {
        const entry = this.keyspace.entryOf(pair as Pair);
        this.note(entry.key, isDeletion ? undefined : entry);
        this.revision = entry.revision;
      }
      this.wakeup.wake();
    }
  }

  private note(key: string, entry: Entry | undefined): void {
    this.unread ??= new Map();
    this.unread.set(key, entry);
    if (entry) this.known.add(key);
    else this.known.delete(key);
  }
}

/** etcd ends a stream whose client has finished sending. */
async function* oneAndThenNothing<T>(request: T, signal: AbortSignal): AsyncGenerator<T> {
  yield request;
  if (!signal.aborted) await once(signal, 'abort');
}
