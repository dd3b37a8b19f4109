import { endpoint, splitEndpoint } from '../base/endpoint.ts';
import { MusterError } from '../base/errors.ts';
import type { SetAdmin, ShardAdmin, StoreAdmin } from '../drivers/interface.ts';
import { type ClusterStore, CONSENSUS, type DriverUse, isLed, type Plan } from '../plan/model.ts';
import { adminOf, serverNameOf } from '../planner/credentials.ts';
import { hasAgent, type NodeRecord } from '../planner/records.ts';
import { replicasOf } from '../planner/seats.ts';
import { CLUSTER_STORE, type EtcdAccess, type EtcdOptions, type Store } from '../store/interface.ts';
import type { Fleet } from './fleet.ts';
import { LedAdmin } from './led-admin.ts';
import type { Ledger } from './ledger.ts';
import { serversOf } from './shard-servers.ts';
import type { World } from './world.ts';

const RENEWAL_HINT = 'If it has expired, "muster apply" or "muster repair" renews it.';

/** A run's connections to the cluster store and to replica sets, each made when first needed. */
export class Stores {
  private readonly world: World;
  private readonly ledger: Ledger;
  private readonly fleet: Fleet;
  private readonly plan: Plan;
  private readonly choice: ClusterStore;
  private readonly signal: AbortSignal;
  private readonly admins = new Map<string, Promise<StoreAdmin>>();
  private readonly leds = new Map<string, LedAdmin>();
  private readonly shardeds = new Map<string, Promise<ShardAdmin>>();
  private store: Promise<Store> | undefined;
  private tunnels = 0;

  constructor(world: World, ledger: Ledger, fleet: Fleet, plan: Plan, signal: AbortSignal) {
    this.world = world;
    this.ledger = ledger;
    this.fleet = fleet;
    this.plan = plan;
    this.choice = plan.store;
    this.signal = signal;
  }

  get hasClusterStore(): boolean {
    if (this.choice.kind === 'sqlite') return this.world.clusterStore.exists();
    return this.choice.kind === 'existing' || this.addressesOf(CONSENSUS).length > 0;
  }

  clusterStore(isMade = false): Promise<Store> {
    const { world, choice } = this;
    if (choice.kind === 'sqlite') this.store ??= world.clusterStore.connect(isMade);
    else this.store ??= world.etcd({ title: CLUSTER_STORE, signal: this.signal, ...this.etcdOptions(choice) });
    return this.store;
  }

  /** Of any replica set. */
  async set(service: string): Promise<Pick<SetAdmin, 'view' | 'transfer' | 'remove'>> {
    if (this.shardedDriverOf(service)) return this.sharded(service);
    return this.single(service);
  }

  async single(service: string): Promise<SetAdmin> {
    return this.ledger.sets.get(service)?.isLed ? this.led(service) : this.admin(service);
  }

  led(service: string): LedAdmin {
    const { world, ledger, fleet, signal } = this;
    const admin = this.leds.get(service) ?? new LedAdmin({ world, ledger, fleet, stores: this, signal }, service);
    this.leds.set(service, admin);
    return admin;
  }

  sharded(service: string): Promise<ShardAdmin> {
    const { world, ledger, fleet, plan, signal } = this;
    const admin =
      this.shardeds.get(service) ??
      world.sharded(this.shardedDriverOf(service) ?? '').administer({
        service,
        servers: () => serversOf({ ledger, fleet, plan }, service),
        passwords: () => ledger.credentials.get(adminOf(service))?.passwords,
        authority: () => ledger.authority?.cert,
        signal,
      });
    this.shardeds.set(service, admin);
    return admin;
  }

  /** Of an etcd. */
  admin(service: string): Promise<StoreAdmin> {
    const admin = this.admins.get(service) ?? this.openAdmin(service);
    this.admins.set(service, admin);
    return admin;
  }

  /** After a recovery, those that are open may be to what is left of the old set. */
  async close(): Promise<void> {
    const open = [this.store, ...this.admins.values(), ...this.shardeds.values()];
    this.store = undefined;
    this.admins.clear();
    this.shardeds.clear();
    await Promise.allSettled(open.map(async (each) => (await each)?.close()));
  }

  private async openAdmin(service: string): Promise<StoreAdmin> {
    const { name, port, options } = this.driverOf(service);
    return this.world.administer(name, {
      title: service === CONSENSUS ? CLUSTER_STORE : `"${service}"`,
      port,
      options,
      addresses: () => this.addressesOf(service),
      tls: () => this.tlsOf(service),
      tunnel: (to) => this.tunnel(this.nodeAt(service, to), to),
      certificateHint: RENEWAL_HINT,
      signal: this.signal,
    });
  }

  private etcdOptions(choice: ClusterStore): Pick<EtcdOptions, 'access' | 'tunnel' | 'certificateHint'> {
    if (choice.kind === 'existing')
      return { access: () => choice.access, tunnel: (to) => this.tunnel(this.anyClient(), to) };
    const endpoints = () => this.addressesOf(CONSENSUS).map((each) => endpoint(each, this.driverOf(CONSENSUS).port));
    return {
      access: () => ({ endpoints: endpoints(), prefix: '', tls: this.tlsOf(CONSENSUS) }),
      tunnel: (to) => this.tunnel(this.nodeAt(CONSENSUS, to), to),
      certificateHint: RENEWAL_HINT,
    };
  }

  /** What runs has the say, as the plan may name another driver. */
  private shardedDriverOf(service: string): string | undefined {
    const { driver } =
      replicasOf(this.ledger, service)[0]?.setup ?? this.plan.services.find(({ name }) => name === service) ?? {};
    return driver?.isSharded ? driver.name : undefined;
  }

  private driverOf(service: string): DriverUse {
    const driver = replicasOf(this.ledger, service)[0]?.setup.driver;
    if (!driver) throw new MusterError('failed', `"${service}" has no member`);
    return driver;
  }

  /** Where the members of this generation are. The founder is one before its seat is known. */
  private addressesOf(service: string): string[] {
    const { ledger } = this;
    const { generation, founder, state } = ledger.sets.get(service) ?? {};
    return replicasOf(ledger, service).flatMap(({ id, node, seat }) => {
      if (state !== 'founded') return id === founder ? (ledger.nodes.get(node)?.address ?? []) : [];
      return seat && seat.generation === generation ? seat.address : [];
    });
  }

  private tlsOf(service: string): EtcdAccess['tls'] {
    const { authority, credentials, sets } = this.ledger;
    const serverName = serverNameOf(service, sets.get(service)?.generation ?? 1);
    return { ca: authority?.cert, ...credentials.get(adminOf(service))?.pair, serverName };
  }

  private nodeAt(service: string, to: string): NodeRecord | undefined {
    const nodes = replicasOf(this.ledger, service).map(({ node }) => this.ledger.nodes.get(node));
    return nodes.find((node) => node?.address === splitEndpoint(to).host);
  }

  /** A node whose agent uses the cluster store. They take turns, in case one is down. */
  private anyClient(): NodeRecord | undefined {
    const attached = [...this.ledger.members.values()].filter(
      ({ isAttached, isSupervised, setup }) => isAttached || (isSupervised && isLed(setup)),
    );
    return this.ledger.nodes.get(attached[this.tunnels++ % attached.length]?.node ?? '');
  }

  private async tunnel(node: NodeRecord | undefined, to: string) {
    return node && hasAgent(node) ? (await this.fleet.connect(node))?.tunnel(to) : undefined;
  }
}
