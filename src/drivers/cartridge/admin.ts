import { isTransient, MusterError, messageOf, Unreachable } from '../../base/errors.ts';
import { listSome } from '../../base/suggest.ts';
import type { Layout, Placed, ShardEdit } from '../../planner/layout.ts';
import type { Seat, SetView } from '../../planner/observed.ts';
import type { ShardAdmin, ShardContext, ShardServer } from '../interface.ts';
import { Consoles } from './consoles.ts';
import { withFencingTimes } from './failover.ts';
import { setOptions } from './keys.ts';
import * as lua from './lua.ts';
import type { Cluster, Outcome, Report } from './reports.ts';
import type { Change, Topology } from './review.ts';
import {
  type Asked,
  appointeeOf,
  bucketsOf,
  type Facts,
  factsOf,
  groupOf,
  isConfigured,
  speakerIn,
  viewOf,
} from './view.ts';

/** The first look has to start a program on the machine. */
const LOOK_MS = 6000;
/** Cartridge gives the phases of an edit 5, 30, 10 and 10 seconds. */
const ORDER_MS = 60_000;

/** Refusals that may pass: the network, another edit under way, and what has yet to come up. */
const PASSING_KINDS = /^(NotYet|Netbox\w+|(ProbeServer|AtomicCall|RemoteCall|StateProvider|Switchover|WaitRw)Error):/;
const PASSING_WORDS = /is locked|not ready yet|in this state|no active coordinator|uri .* collision|Timeout exceeded/;

const UNKNOWN: Cluster = { roles: {}, groups: {}, sets: [], expelled: [], failover: {} };

const waiting = (why: string) => new Unreachable('transient', why);

const factsIn = (view: SetView | undefined) => factsOf(view) as Facts;

export class CartridgeAdmin implements ShardAdmin {
  private readonly context: ShardContext;
  /** Two lines to each, so that a look does not wait behind an order. */
  private readonly looks: Consoles;
  private readonly orders: Consoles;

  constructor(context: ShardContext) {
    this.context = context;
    this.looks = new Consoles(LOOK_MS, context.signal);
    this.orders = new Consoles(ORDER_MS, context.signal);
  }

  async view(isOutOfReach: (node: string) => boolean = () => false): Promise<SetView> {
    const ask = async (server: ShardServer): Promise<Asked> => {
      if (isOutOfReach(server.node)) return { server, fault: 'its machine does not answer' };
      const look = () => this.looks.run<Report>(server, lua.LOOK);
      try {
        // A line learns that its instance has restarted only when it is used.
        return {
          server,
          report: await look().catch((error) => (/hung up$/.test(error.message) ? look() : Promise.reject(error))),
        };
      } catch (error) {
        this.context.signal.throwIfAborted();
        return { server, fault: messageOf(error).replace(`${server.node}: `, '') };
      }
    };
    const asked = await Promise.all((await this.context.servers()).map(ask));
    const speaker = speakerIn(asked);
    const anchor = asked.find(({ server }) => server.seatId !== undefined);
    if (anchor && !speaker) {
      const why = anchor.fault ?? anchor.report?.error ?? `its state is ${anchor.report?.state}`;
      throw waiting(`no member of "${this.context.service}" answers (${anchor.server.node}: ${why})`);
    }
    const informant = speaker ?? asked.find(({ report }) => report);
    const cluster = informant ? await this.looks.run<Cluster>(informant.server, lua.CLUSTER) : UNKNOWN;
    const { roles, groups } = cluster;
    return viewOf(asked, speaker?.report?.uuid, speaker ? cluster : { ...UNKNOWN, roles, groups });
  }

  async join({ view, sharding }: Layout, { shard, plan }: Placed, node: string): Promise<void> {
    const { server, report } = factsIn(view).asked.find((each) => each.server.node === node) ?? {};
    if (!view || !server || report?.state !== 'Unconfigured') throw waiting(`${node} is not ready to join`);
    const joiners = [{ uri: report.uri, zone: sharding.instances[node]?.zone }];
    const { roles, all_rw, vshard_group } = setOptions(plan);
    const set = shard ? { uuid: shard.id } : { alias: plan.name, roles, all_rw, vshard_group };
    const edit = { replicasets: [{ ...set, join_servers: joiners }] };
    if (view.leader === undefined) return this.order(server, lua.FOUND, edit);
    if (shard && !shard.leader) throw waiting(`the set ${plan.name} has no leader`);
    const speaker = this.editorFor(view);
    await this.order(speaker, lua.PROBE, report.uri).catch((error) => {
      throw isTransient(error)
        ? waiting(`${messageOf(error)}. It needs the cluster's cookie, and its port open to UDP`)
        : error;
    });
    const uris = view.seats
      .filter((seat) => seat.shard === shard?.id && seat.isUp && seat.isVoter)
      .map(({ url }) => url);
    if (shard) await this.order(server, lua.AWAIT_LEADER, { uris, leader: shard.leader });
    await this.order(speaker, lua.EDIT, edit);
  }

  async edit(layout: Layout, { data }: ShardEdit): Promise<void> {
    const [view, change] = [layout.view as SetView, data as Change];
    switch (change.kind) {
      case 'topology':
        return this.editTopology(view, change.edit);
      case 'priority':
        return this.reorder(view, change.set, change.order);
      case 'hand over':
        return this.transfer(view, view.seats.find(({ id }) => id === change.heir) as Seat);
      case 'failover':
        if (change.board) await this.order(this.editorFor(view), lua.TRY_STATEBOARD, change.board);
        return this.order(
          this.editorFor(view),
          lua.SET_FAILOVER,
          withFencingTimes(change.params, factsIn(view).failover),
        );
      case 'bootstrap':
        return this.order(this.editorFor(view), lua.BOOTSTRAP);
    }
  }

  /** A forced one disables the set's dead members, as Cartridge would take no edit with them. */
  async transfer(view: SetView, to: Seat, isForced = false): Promise<void> {
    const { failover, answers } = factsIn(view);
    const set = to.shard ?? '';
    if (!to.isVoter) throw new MusterError('refused', `${to.name} is disabled, so it cannot lead`);
    if (failover.mode === 'stateful') {
      const input = { leaders: { [set]: to.id }, options: { force_inconsistency: isForced } };
      return this.order(this.serverOf(view, view.leader), lua.PROMOTE, input);
    }
    if (!isForced) return this.reorder(view, set, [to.id]);
    const dead = view.seats.filter(({ id, shard }) => shard === set && !answers.has(id));
    const servers = dead.map(({ id }) => ({ uuid: id, disabled: true }));
    await this.editTopology(view, { servers, replicasets: [{ uuid: set, failover_priority: [to.id] }] });
  }

  async remove(view: SetView, seat: Seat, alongside: string[] = []): Promise<void> {
    const facts = factsIn(view);
    const set = facts.sets.find(({ uuid }) => uuid === seat.shard);
    const isStoring = set?.servers.length === 1 && facts.groups[groupOf(set) ?? '']?.bootstrapped;
    if (isStoring && !bucketsOf(set, facts)) {
      const message = `Cartridge lets the storage set ${set.alias} go only once it reports no buckets, and ${seat.name} cannot`;
      throw new MusterError('failed', message, 'Bring it back, or restore it from a backup.');
    }
    const others = view.seats.filter(({ id, isUp }) => alongside.includes(id) && id !== seat.id && !isUp);
    const servers = [{ uuid: seat.id, expelled: true }, ...others.map(({ id }) => ({ uuid: id, disabled: true }))];
    await this.editTopology(view, { servers });
    // It is not told, and would go on serving what it has. An agent stops one that Muster runs.
    const { server } = facts.answers.get(seat.id) ?? {};
    if (server?.driver.isExternal) await this.order(server, lua.STOP);
  }

  async move({ view }: Layout): Promise<void> {
    const facts = factsIn(view);
    const storages = view?.shards?.sets.filter(({ id }) => facts.sets.some((set) => set.uuid === id && groupOf(set)));
    const unled = storages?.find(({ leader }) => !leader);
    if (unled) throw waiting(`the set ${facts.sets.find(({ uuid }) => uuid === unled.id)?.alias} has no leader`);
    await Promise.all(
      storages?.map(({ leader, load }) => this.order(this.serverOf(view, leader), lua.WAKE, load)) ?? [],
    );
  }

  close(): void {
    this.looks.close();
    this.orders.close();
  }

  private async reorder(view: SetView, uuid: string, order: string[]): Promise<void> {
    const edit = { replicasets: [{ uuid, failover_priority: order }] };
    const [leader, heir] = [appointeeOf(uuid, factsIn(view)), view.seats.find(({ id }) => id === order[0])];
    const speaker = this.editorFor(view, edit);
    if (!leader || leader === heir?.id || factsIn(view).failover.mode === 'stateful')
      return this.order(speaker, lua.EDIT, edit);
    if (!heir?.isUp) throw waiting(`${heir?.name} is not fit to lead: ${heir?.detail}`);
    await this.order(this.serverOf(view, leader), lua.HAND_OVER, { heir: heir.id, edit });
  }

  private editTopology(view: SetView, edit: Topology): Promise<void> {
    return this.order(this.editorFor(view, edit), lua.EDIT, edit);
  }

  /** Every instance that is enabled afterwards takes part in an edit, and the one that makes it must be among them. */
  private editorFor(view: SetView, { servers = [] }: Topology = {}): ShardServer {
    const { answers, sets } = factsIn(view);
    const takesPart = ({ id, isVoter }: Seat) => {
      const { disabled = !isVoter, expelled } = servers.find(({ uuid }) => uuid === id) ?? {};
      return !disabled && !expelled;
    };
    const heard = new Set(
      sets.flatMap((set) =>
        set.servers.flatMap(({ uuid, status }) => (/unreachable|not found/.test(status) ? [] : uuid)),
      ),
    );
    const dead = view.seats.filter((seat) => takesPart(seat) && !answers.has(seat.id) && !heard.has(seat.id));
    if (dead.length > 0) {
      const message = `Cartridge takes no edit while these are down: ${listSome(dead.map(({ name }) => name))}`;
      throw new MusterError(
        'failed',
        message,
        'Start them, list them under "disabled" in their sets, or take them out of the plan.',
      );
    }
    const able = view.seats.filter(
      (seat) => seat.isVoter && takesPart(seat) && isConfigured(answers.get(seat.id)?.report),
    );
    const editor = able.find(({ id }) => id === view.leader) ?? able[0];
    if (!editor) throw new MusterError('refused', 'no instance would be left to take the edit', 'Add another first.');
    return this.serverOf(view, editor.id);
  }

  private serverOf(view: SetView | undefined, uuid = ''): ShardServer {
    const server = factsIn(view).answers.get(uuid)?.server;
    if (!server) throw waiting('a member does not answer');
    return server;
  }

  private async order(server: ShardServer, chunk: string, input?: unknown): Promise<void> {
    const { refusal } = await this.orders.run<Outcome>(server, chunk, input);
    if (refusal === undefined) return;
    if (PASSING_KINDS.test(refusal) || PASSING_WORDS.test(refusal)) throw waiting(refusal.replace(/^\w+: /, ''));
    throw new MusterError('failed', `Cartridge on ${server.node} refuses: ${refusal}`);
  }
}
