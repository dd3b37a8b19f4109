// Moving slots from one leader to another, many at a time, in the order that keeps every key within a client's reach.

import { MusterError, messageOf, Unreachable } from '../../base/errors.ts';
import type { Command } from '../valkey/connection.ts';
import type { Link } from './links.ts';
import type { Entry } from './table.ts';

/** A leader serves nobody while it sends keys. So a round is made as large as it can be in about this time. */
const ROUND_MS = 40;
const KEYS_IN_ROUND = { first: 100, most: 5000 };
const MOST_OPEN_SLOTS = 128;
/** For one key, which may be large. */
const MIGRATE_MS = 60_000;
/** Valkey has each change of a slot acknowledged by the leader's followers. */
const SETSLOT = { timeoutMs: 30_000 };

export interface Leader {
  entry: Entry;
  link: Link;
  /** Where another server can send it keys. */
  door(): Promise<[ip: string, port: number]>;
}

export const setSlots = ({ link }: Leader, slots: number[], ...state: string[]) =>
  link.send(
    slots.map((slot) => ['CLUSTER', 'SETSLOT', slot, ...state]),
    SETSLOT,
  );

export const countKeys = ({ link }: Leader, slots: number[]) =>
  link.send<number>(slots.map((slot) => ['CLUSTER', 'COUNTKEYSINSLOT', slot]));

export class Migration {
  private keysInRound = KEYS_IN_ROUND.first;

  /** Moves these slots or, if time runs out, the first of them. Each may be half moved already. */
  async move(from: Leader, to: Leader, slots: number[], isInTime: () => boolean): Promise<void> {
    await outrank(to, from);
    if (to.entry.ranges.length === 0) await copyFunctions(from, to);
    const [counts, door] = await Promise.all([countKeys(from, slots), to.door()]);
    let start = 0;
    do {
      let [end, keys] = [start + 1, counts[start] ?? 0];
      while (end < slots.length && end - start < MOST_OPEN_SLOTS && keys + (counts[end] ?? 0) <= this.keysInRound)
        keys += counts[end++] ?? 0;
      const batch = slots.slice(start, end);
      await setSlots(to, batch, 'IMPORTING', from.entry.id);
      await setSlots(from, batch, 'MIGRATING', to.entry.id);
      await this.sendKeys(from, to, door, batch);
      // The taker goes first. The other way round, each would send clients to the other, and a crash would leave no owner.
      await setSlots(to, batch, 'NODE', to.entry.id);
      await setSlots(from, batch, 'NODE', to.entry.id);
      start = end;
    } while (start < slots.length && isInTime());
  }

  /** While the giver has a key, it serves it. So its copy replaces any that an earlier try left with the taker. */
  private async sendKeys(from: Leader, to: Leader, door: [string, number], batch: number[]): Promise<void> {
    const { login } = to.link;
    const migrate: Command = ['MIGRATE', ...door, '', 0, MIGRATE_MS, 'REPLACE', ...(login ? ['AUTH2', ...login] : [])];
    const options = { isBinary: true, timeoutMs: 2 * MIGRATE_MS };
    for (let slots = batch; ; ) {
      const list = (slot: number): Command => ['CLUSTER', 'GETKEYSINSLOT', slot, this.keysInRound];
      const listed = await from.link.send<Buffer[]>(slots.map(list), options);
      slots = slots.filter((_, index) => listed[index]?.length);
      if (slots.length === 0) return;
      const lists = listed.filter((keys) => keys.length > 0);
      const startedMs = performance.now();
      await from.link
        .send(
          lists.map((keys): Command => [...migrate, 'KEYS', ...keys]),
          options,
        )
        .catch((error) => {
          if (!messageOf(error).includes('OOM')) throw error;
          const message = `${to.link.server.node} has no room for more keys: it is at its maxmemory`;
          throw new MusterError('failed', message, 'Raise that, and apply again. Meanwhile every key is served.');
        });
      this.pace(lists.flat().length, performance.now() - startedMs);
    }
  }

  private pace(keys: number, tookMs: number): void {
    const fitting = Math.ceil((keys * ROUND_MS) / Math.max(tookMs, 1));
    if (tookMs > ROUND_MS) this.keysInRound = Math.max(fitting, Math.ceil(this.keysInRound / 8));
    else this.keysInRound = Math.min(Math.max(this.keysInRound, fitting), 2 * this.keysInRound, KEYS_IN_ROUND.most);
  }
}

/** A cluster does not spread them, and clients call them wherever a key is. */
async function copyFunctions(giver: Leader, taker: Leader): Promise<void> {
  // An external server may have had the command taken away.
  const unlessBarred = (error: unknown) =>
    /unknown command|NOPERM/.test(messageOf(error)) ? [] : Promise.reject(error);
  const [dump] = await giver.link.send<Buffer>([['FUNCTION', 'DUMP']], { isBinary: true }).catch(unlessBarred);
  if (dump) await taker.link.send([['FUNCTION', 'RESTORE', dump, 'REPLACE']]);
}

/** A late word from a giver with the later epoch would take a slot back, and the taker would then delete its keys. */
async function outrank(taker: Leader, giver: Leader): Promise<void> {
  const [answer = ''] = await taker.link.send([['CLUSTER', 'BUMPEPOCH']]);
  if (Number(answer.split(' ')[1]) > giver.entry.epoch) return;
  throw new Unreachable('transient', `${taker.link.server.node} has yet to hear from ${giver.link.server.node}`);
}
