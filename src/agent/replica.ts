import { mkdirSync } from 'node:fs';
import { systemClock } from '../base/clock.ts';
import { MusterError } from '../base/errors.ts';
import { bounded } from '../base/within.ts';
import { writeWhole } from '../base/write-whole.ts';
import { readJson } from '../drivers/files.ts';
import type { Driver, DriverDefinition, Launch, Order, ReplicaContext } from '../drivers/interface.ts';
import { checkFree } from '../drivers/ports.ts';
import { until } from '../drivers/until.ts';
import type { SetSpec } from '../host/interface.ts';
import { type Charter, decodeRecord, memberIn, setKeys } from '../replication/charter.ts';
import { firstCharter } from '../replication/edits.ts';
import type { Memory } from '../replication/moves.ts';
import type { Primitives } from '../replication/primitives.ts';
import { Replicator } from '../replication/replicator.ts';
import type { ReplicaState } from '../replication/state.ts';
import { StoreDoor } from './cluster-store.ts';
import { contextOf } from './driver.ts';
import { HealthPort } from './health.ts';
import { logLine } from './logs.ts';
import type { Supervisor } from './supervisor.ts';

const ANSWER_MS = 5000;
const RETUNE_MS = 20_000;
const LISTEN_PAUSE_MS = 1000;

type Options = Record<string, unknown>;

/** It is part of the agent's stored state. What another member left in its place is not read. */
interface Kept extends Memory {
  id: string;
  /** Data that has no record yet is its own. */
  isFounding?: boolean;
}

/** A member of a replica set that agents fail over: its driver's primitives, with the loop that calls them. */
export class AgentReplica implements Driver {
  readonly stopSignal: Driver['stopSignal'];
  private readonly supervisor: Supervisor;
  private readonly context: ReplicaContext<Options>;
  private readonly definition: DriverDefinition;
  private readonly primitives: Primitives;
  private readonly set: SetSpec;
  private readonly door: StoreDoor;
  private readonly health: HealthPort;
  private readonly stopping = new AbortController();
  private replicator: Replicator | undefined;
  private loop: Promise<unknown> | undefined;
  private isHalted = false;

  private constructor(
    supervisor: Supervisor,
    definition: DriverDefinition,
    context: ReplicaContext<Options>,
    primitives: Primitives,
  ) {
    const { self, privateFolder } = context;
    this.supervisor = supervisor;
    this.context = context;
    this.definition = definition;
    this.primitives = primitives;
    this.stopSignal = primitives.stopSignal;
    this.set = supervisor.stored.assignment.driver?.set as SetSpec;
    this.door = new StoreDoor({ kind: this.set.store, file: this.set.storeFile, privateFolder });
    this.health = new HealthPort({
      self,
      port: this.set.healthPort,
      secret: () => context.passwords().replication,
      state: () => this.member.state,
      answer: (pulse) => this.member.answer(pulse),
    });
  }

  static async create(supervisor: Supervisor, definition: DriverDefinition): Promise<AgentReplica> {
    const context = contextOf(supervisor);
    return new AgentReplica(
      supervisor,
      definition,
      context,
      (await definition.replication?.create(context)) as Primitives,
    );
  }

  get replica(): ReplicaState {
    return this.member.state;
  }

  /** Its memory is read when it is first needed, as the one that it succeeds may be running until then. */
  private get member(): Replicator {
    const { self, privateFolder, server } = this.context;
    const file = `${privateFolder}/replica.json`;
    this.replicator ??= new Replicator({
      clock: systemClock,
      self: self.id,
      prefix: this.set.prefix,
      primitives: this.primitives,
      memory: [readJson<Kept>(file)].find((kept) => kept?.id === self.id) ?? { lineage: null },
      save: (memory) => writeWhole(file, JSON.stringify({ ...memory, id: self.id })),
      connect: this.door.connect,
      run: () => this.supervisor.run,
      kill: () => server.restart(0),
      send: (to, pulse, signal) => this.health.send(to, pulse, signal),
      log: (message) => logLine(privateFolder, message),
    });
    return this.replicator;
  }

  async vet(isInPlace: boolean): Promise<void> {
    const { self, port, data } = this.context;
    mkdirSync(data, { recursive: true, mode: 0o700 });
    await this.primitives.vet();
    const ports = [...(this.definition.ports?.(this.context) ?? [port]), this.set.healthPort];
    if (!isInPlace) await checkFree(self.address, ports);
  }

  begin(): void {
    const { signal } = this.stopping;
    if (signal.aborted || this.loop) return;
    const listen = () => this.health.listen().then(() => true);
    this.loop = Promise.allSettled([this.member.run(signal), until(listen, signal, LISTEN_PAUSE_MS)]);
  }

  async end(): Promise<void> {
    this.stopping.abort();
    await this.loop;
    this.health.close();
    this.primitives.close();
  }

  onExit(): Promise<void> {
    return this.member.outliveServer();
  }

  async launch(): Promise<Launch | undefined> {
    const { member, primitives, context } = this;
    if (this.isHalted || (member.memory.charter && !memberIn(member.memory.charter, context.self.id))) return undefined;
    if (member.isRealigning) return primitives.launch();
    const dataId = await this.checkData();
    if (dataId === undefined && member.memory.lineage) member.remember({ ...member.memory, lineage: null });
    return member.memory.lineage ? primitives.launch() : undefined;
  }

  async probe(signal: AbortSignal): Promise<void> {
    await this.primitives.look(signal);
  }

  async obey(order: Order): Promise<void> {
    const { member, context } = this;
    if (order.kind === 'prepare') await this.primitives.prepareDrain?.(this.stopping.signal);
    if (order.kind === 'retire') member.isRetiring = true;
    if (order.kind === 'halt') {
      this.isHalted = true;
      await context.server.restart();
    }
    if (order.kind !== 'establish' || (member.memory.charter?.epoch ?? 0) >= order.epoch) return;
    if ((await this.checkData()) === undefined) {
      member.remember({ lineage: null, isFounding: true } as Kept);
      await this.primitives.create(this.stopping.signal);
    }
    const { id, node, address } = context.self;
    const charter = firstCharter(
      { id, node, address },
      order.epoch,
      (await this.primitives.identity()) ?? '',
      order.policy,
    );
    member.remember({ charter, lineage: charter.lineage });
    await context.server.restart();
  }

  /** A server that is still starting is waited for. One that stays silent, ends, or is being replaced needs a restart. */
  async retune(options: Options): Promise<boolean> {
    const { member, primitives, supervisor } = this;
    const [{ run }, soon] = [supervisor, AbortSignal.timeout(ANSWER_MS)];
    const isGone = () => member.isRealigning || supervisor.run !== run;
    const hasAnswered = await until(async () => isGone() || primitives.look(soon), soon).catch(() => false);
    if (!hasAnswered || isGone()) return false;
    const retune = (signal: AbortSignal) => primitives.retune(options, signal);
    return member.between(() => bounded(retune, RETUNE_MS, 'its server', this.stopping.signal));
  }

  onEntrusted(): void {
    this.door.reconnect();
  }

  /** Gives the identity of the data, which must be this set's. */
  private async checkData(): Promise<string | undefined> {
    const { memory } = this.member;
    const dataId = await this.primitives.identity();
    if (dataId === undefined || (memory as Kept).isFounding) return dataId;
    if (dataId === (memory.charter ?? (await this.readCharter()))?.dataId) return dataId;
    const { data, service } = this.context;
    const hint = 'Muster has not touched it. Move it away, or choose another data_dir.';
    throw new MusterError('failed', `${data} holds data of another cluster than "${service}" (${dataId})`, hint);
  }

  private async readCharter(): Promise<Charter | undefined> {
    const store = await this.door.connect();
    const entry = await store.get(this.set.prefix + setKeys.charter).finally(() => store.close());
    return entry && decodeRecord<Charter>(entry);
  }
}
