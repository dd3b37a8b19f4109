import { join } from 'node:path';
import { inBatches } from './batches.ts';
import { Client, type Listed } from './client.ts';
import type { Ring } from './ketama.ts';
import { listInParts, partsFor } from './listing.ts';
import { offer, recall } from './offers.ts';
import { type Receipt, Receipts } from './receipts.ts';

export interface MoverOptions {
  address: string;
  port: number;
  folder: string;
  /** Who owns each key once the change is over. */
  ring: Ring;
  /** The addresses of the members that have not failed. */
  living: string[];
  /** Connections stay open until it aborts. */
  signal: AbortSignal;
  log(line: string): void;
}

/** Moves one member's keys, for one run of a hook. */
export class Mover {
  private readonly options: MoverOptions;
  private readonly receiptsFolder: string;
  private readonly clients = new Map<string, Promise<Client>>();

  constructor(options: MoverOptions) {
    this.options = options;
    this.receiptsFolder = join(options.folder, 'receipts');
  }

  /** Offers each key to its owner. Run again, it passes on only what clients have written or deleted here since. */
  async handOver(): Promise<void> {
    const { address, ring, log } = this.options;
    await this.takeBack();
    const receipts = (await this.receipts()) ?? (await Receipts.begin(this.receiptsFolder, await this.client()));
    let total = 0;
    for await (const [part, entries] of await this.list(receipts.parts, (key) => ring(key) !== address)) {
      await receipts.update(part, (byKey) => this.handOverPart(entries, byKey));
      total += entries.length;
      if (entries.length > 0) log(`${total} keys are with their owners (part ${part + 1} of ${receipts.parts})`);
    }
  }

  /** Undoes the offers to members that are no longer to own those keys. */
  async takeBack(): Promise<void> {
    const { ring, living, signal } = this.options;
    const receipts = await this.receipts();
    for (let part = 0; receipts && part < receipts.parts; part++) {
      signal.throwIfAborted();
      await receipts.update(part, async (byKey) => {
        const misplaced = [...byKey.values()].filter(({ key, owner }) => ring(key) !== owner);
        await inBatches(misplaced, async (receipt) => {
          if (living.includes(receipt.owner))
            await recall(await this.client(), await this.client(receipt.owner), receipt);
          byKey.delete(receipt.key);
        });
      });
    }
  }

  async hasBegun(): Promise<boolean> {
    return (await this.receipts()) !== undefined;
  }

  async drop(isUnwanted: (key: string) => boolean): Promise<void> {
    // With receipts left, a later handover would take these for a client's deletions, and pass them on.
    await Receipts.discard(this.receiptsFolder);
    const server = await this.client();
    let total = 0;
    for await (const [, entries] of await this.list(partsFor(server), isUnwanted)) {
      await inBatches(entries, ({ key }) => server.remove(key));
      total += entries.length;
    }
    if (total > 0) this.options.log(`dropped ${total} keys that belong to other members`);
  }

  private async handOverPart(entries: Listed[], byKey: Map<string, Receipt>): Promise<void> {
    const server = await this.client();
    const held = new Set(entries.map(({ key }) => key));
    const gone = [...byKey.values()].filter(({ key }) => !held.has(key));
    await inBatches([...gone, ...entries], async (listed) => {
      const { key, version, expiry } = listed;
      const owner = await this.client(this.options.ring(key));
      const saved = byKey.get(key);
      // An owner that has restarted has lost its copies.
      const earlier = saved?.ownerRun === owner.stats.run ? saved : undefined;
      if (held.has(key) && earlier?.version === version && earlier.expiry === expiry) return;
      const receipt = await offer(server, owner, listed, earlier);
      if (receipt) byKey.set(key, receipt);
      else byKey.delete(key);
    });
  }

  private async receipts(): Promise<Receipts | undefined> {
    return Receipts.find(this.receiptsFolder, await this.client());
  }

  private async list(parts: number, wanted: (key: string) => boolean) {
    const { folder, log } = this.options;
    return listInParts({ server: await this.client(), folder: join(folder, 'listing'), parts, wanted, log });
  }

  private client(address = this.options.address): Promise<Client> {
    const client = this.clients.get(address) ?? Client.open(address, this.options.port, this.options.signal);
    this.clients.set(address, client);
    return client;
  }
}
