import { messageOf } from '../../src/base/errors.ts';
import { memberIn } from '../../src/replication/charter.ts';
import { firstCharter } from '../../src/replication/edits.ts';
import { Replicator } from '../../src/replication/replicator.ts';
import { StandIn } from './stand-in.ts';

const BACKOFF_MS = 100;

/**
 * What one agent does for a member of a replica set, around the real loop: the parts of `AgentReplica` and
 * `Supervisor`. The member's `memory` and `disk` outlive it, and so does its `process`.
 */
export class Keeper {
  stopping = new AbortController();
  isHalted = false;

  constructor(cloud, machine, member) {
    const { network, servers } = cloud;
    const { self, set } = member.assignment.driver;
    const { agents } = machine;
    const isDead = () => machine.agent !== 'running' || machine.agents !== agents || !cloud.has(machine);
    const clock = cloud.clock.of({ isDead, resumesMs: () => machine.resumesMs });
    Object.assign(this, { cloud, machine, member, self, clock, isDead });
    this.primitives = new StandIn(this);
    Object.assign(this.primitives, servers.plant.primitives?.(new StandIn(this)));
    const options = {
      clock,
      self: self.id,
      prefix: set.prefix,
      primitives: this.primitives,
      memory: member.memory ?? { lineage: null },
      save: (memory) => void (isDead() || Object.assign(member, { memory: structuredClone(memory) })),
      connect: () => network.connect(this),
      run: () => member.process && `run-${member.process.pid}`,
      kill: () => clock.sleep(1).then(() => this.restart({ isAbrupt: true })),
      send: (to, pulse, signal) => network.pulse(this, to, pulse, signal),
      log: (message) => cloud.note('log', member.node, member.service, { message, atMs: clock.now() }),
    };
    this.replicator = new Replicator({ ...options, ...servers.plant.replicator?.(options) });
  }

  begin() {
    this.loop = this.clock.sleep(0).then(() => this.replicator.run(this.stopping.signal));
    if (!this.member.process) this.launch();
  }

  async end() {
    this.stopping.abort();
    await this.loop;
    this.cloud.servers.stop(this.member);
  }

  launch() {
    const { member, replicator, self } = this;
    const { charter, lineage } = replicator.memory;
    if (member.process || this.stopping.signal.aborted) return;
    if (!member.disk && lineage) replicator.remember({ ...replicator.memory, lineage: null });
    const isOut = this.isHalted || (charter && !memberIn(charter, self.id));
    member.isHeld = isOut || !(replicator.isRealigning || replicator.memory.lineage);
    if (!member.isHeld && !member.isJammed) this.cloud.servers.start(member);
  }

  restart(how) {
    this.cloud.servers.stop(this.member, how);
    this.launch();
  }

  /** Its server ends unasked. It is started again after a while, unless the member `isJammed`. */
  async crash(downMs = BACKOFF_MS) {
    this.cloud.servers.stop(this.member, { isAbrupt: true });
    this.member.lastExit = 'was killed';
    await this.clock.sleep(1);
    await this.replicator.outliveServer();
    await this.clock.sleep(downMs);
    this.launch();
  }

  async probe() {
    return this.member.isHeld ? undefined : this.primitives.look().then(() => undefined, messageOf);
  }

  async adjust(assignment) {
    const { member, replicator, primitives } = this;
    if (!member.process || member.assignment.basis !== assignment.basis) return false;
    if (!(await replicator.between(() => primitives.retune(assignment.driver.options)))) return false;
    Object.assign(member, { assignment, version: assignment.version });
    return true;
  }

  async obey({ kind, epoch, policy }) {
    const { member, replicator, primitives } = this;
    if (kind === 'retire') replicator.isRetiring = true;
    if (kind === 'halt') Object.assign(this, { isHalted: true }).restart();
    if (kind !== 'establish' || (replicator.memory.charter?.epoch ?? 0) >= epoch) return;
    if (!member.disk) await primitives.create();
    const { id, node, address } = this.self;
    const charter = firstCharter({ id, node, address }, epoch, member.disk.dataId, policy);
    replicator.remember({ charter, lineage: charter.lineage });
    this.restart();
  }
}
