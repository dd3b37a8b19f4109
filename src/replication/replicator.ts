import type { Clock } from '../base/clock.ts';
import { explain } from '../base/errors.ts';
import { backoffMs } from '../base/retry.ts';
import { linkedSignal } from '../base/signals.ts';
import { Wakeup } from '../base/wakeup.ts';
import { bounded, within } from '../base/within.ts';
import type { Store } from '../store/interface.ts';
import { type Charter, memberIn } from './charter.ts';
import { Hearing, type Pulse } from './hearing.ts';
import { Link } from './link.ts';
import { isWhole, type Memory, type Mind, type Move, nextMove, type Posture, restoration, troubleOf } from './moves.ts';
import type { Primitives, Replica, Sight } from './primitives.ts';
import { Pulser } from './pulser.ts';
import type { ReplicaState } from './state.ts';

const RETRY_MS = { first: 25, longest: 2000 };
/** How often a server is asked while something waits for it to come up, or to catch up. */
const EAGER_LOOK_MS = 25;
const EAGER_FOR_MS = 3000;
const ALARM_RETRY_MS = 10_000;
const DRAIN_MS = 10_000;
const COMMAND_MS = 60_000;

export interface ReplicatorOptions {
  clock: Clock;
  self: string;
  prefix: string;
  primitives: Primitives;
  memory: Memory;
  /** Durably. */
  save(memory: Memory): void;
  connect(): Promise<Store>;
  /** Names the server's process, if it has one. No other ever has that name. */
  run(): string | undefined;
  kill(): Promise<void>;
  send(to: Replica, pulse: Pulse, signal: AbortSignal): Promise<Pulse>;
  log(message: string): void;
}

/** The loop of one member of a replica set: look, make the move that the rule gives, and wait for news. */
export class Replicator {
  memory: Memory;
  isRealigning = false;
  /** It opens no election any more. */
  isRetiring = false;
  readonly link: Link;
  private readonly options: ReplicatorOptions;
  private readonly hearing: Hearing;
  private readonly pulser: Pulser;
  private readonly wakeups: Record<'moves' | 'looks', Wakeup>;
  /** Each holds for one run of the server. */
  private posture: { run: string | undefined; value: Posture } | undefined;
  private sight: { run: string; value: Sight } | undefined;
  private acting: { move: Move; epoch: number; stopping: AbortController; ended: Promise<unknown> } | undefined;
  private turn: Promise<unknown> = Promise.resolve();
  private fault: string | undefined;
  private stirredMs = 0;

  constructor(options: ReplicatorOptions) {
    const { clock, self, memory } = options;
    this.options = options;
    this.memory = memory;
    this.hearing = new Hearing(clock, self);
    this.wakeups = { moves: new Wakeup(clock), looks: new Wakeup(clock) };
    this.link = new Link({ ...options, onNews: () => this.notice() });
    this.pulser = new Pulser({
      ...options,
      hearing: this.hearing,
      link: this.link,
      charter: () => this.memory.charter,
      pulse: () => this.ownPulse(this.mind()),
      onNews: () => this.notice(),
    });
    if (memory.charter) this.hearing.adopt(memory.charter);
  }

  /** Resolves once the signal has aborted, and all has stopped. */
  async run(outer: AbortSignal): Promise<void> {
    // Each pulse in flight listens to it, which is more than Node lets a plain signal have without a warning.
    const { signal } = linkedSignal(outer);
    this.stir();
    await Promise.allSettled([this.link.follow(signal), this.move(signal), this.look(signal), this.pulser.run(signal)]);
  }

  get state(): ReplicaState {
    const mind = this.mind();
    const { memory, posture, senses } = mind;
    const sight = this.currentSight();
    const isInOffice = posture?.kind === 'leading' && this.ownPulse(mind).isLeading && !memory.led?.yielded;
    const isFollowing = posture?.kind === 'following' && sight?.isStreaming;
    const doing =
      this.acting?.move.kind === 'realign' ? `it is copying the leader's data (${this.acting.move.how})` : undefined;
    return {
      charter: memory.charter,
      role: (isInOffice && sight?.isLeading && 'leader') || (isFollowing && 'follower') || 'closed',
      hasData: memory.lineage !== null,
      isWhole: isWhole(mind),
      hearsLeader: senses.hearsLeader,
      position: sight?.position,
      isPreparing: sight?.isPreparing,
      alarm: sight?.alarm,
      followers: senses.followers,
      storeFault: this.link.fault,
      detail: this.fault ?? doing ?? sight?.detail ?? this.link.fault,
    };
  }

  answer(pulse: Pulse): Pulse {
    this.hearing.hear(pulse);
    this.notice();
    return this.ownPulse(this.mind());
  }

  remember(memory: Memory): void {
    const [before, { charter }] = [this.memory.charter, memory];
    this.options.save(memory);
    this.memory = memory;
    if (charter) this.hearing.adopt(charter);
    if (charter && headlineOf(charter) !== (before && headlineOf(before))) this.options.log(headlineOf(charter));
    this.stir();
  }

  /** Nothing that was meant for the process that has ended may reach the next. */
  async outliveServer(): Promise<void> {
    const { move, stopping, ended } = this.acting ?? {};
    this.stir();
    if (move?.kind === 'write' || move?.kind === 'report') return;
    stopping?.abort(new Error('its server ended'));
    await ended;
  }

  /** Runs between two moves. The server is then told again what it is to be. */
  between<T>(work: () => Promise<T>): Promise<T> {
    return this.inTurn(work).finally(() => this.repeatOrder());
  }

  private repeatOrder(): void {
    if (this.posture && 'key' in this.posture.value) this.posture.value.key = '';
    this.stir();
  }

  private inTurn<T>(work: () => Promise<T>): Promise<T> {
    const turn = this.turn.then(work, work);
    this.turn = turn.catch(() => {});
    return turn;
  }

  private stir(): void {
    this.stirredMs = this.options.clock.now();
    this.wakeups.looks.wake();
    this.notice();
  }

  private notice(): void {
    const { acting, link, options } = this;
    const mind = this.mind();
    this.wakeups.moves.wake();
    this.pulser.offer(this.ownPulse(mind));
    if (!acting) return;
    const { kind } = acting.move;
    const isOutdated = link.charter && (link.charter.epoch > acting.epoch || !memberIn(link.charter, options.self));
    const isHung = kind === 'detach' && mind.senses.isStalled && mind.run && mind.memory.led?.run === mind.run;
    const isCutOff = kind === 'lead' && mind.senses.isIsolated;
    // The leader may need this member's word on the record, before it can serve the copy.
    const isAwaited = kind === 'realign' && !mind.senses.hearsLeader && restoration(mind) !== undefined;
    if (isHung || isCutOff || isAwaited || (isOutdated && ['lead', 'follow', 'realign', 'drain'].includes(kind)))
      acting.stopping.abort(new Error('it was overtaken'));
  }

  private currentSight(): Sight | undefined {
    return this.sight?.run === this.options.run() ? this.sight?.value : undefined;
  }

  private mind(): Mind {
    const { self, clock } = this.options;
    const { memory, link, hearing } = this;
    const [run, sight] = [this.options.run(), this.currentSight()];
    // An election has its winner's epoch, so a doubt that was voiced in it would count against the winner.
    const hasLeader = memory.charter?.leader !== self && !memory.charter?.election;
    const doubts = hasLeader && hearing.missesLeader && isWhole({ memory, run }) && !this.isRetiring;
    const senses = {
      ...hearing.senses(doubts),
      isStranded: sight?.isStranded === true,
      followers: sight?.followers ?? {},
    };
    const posture = this.posture?.run === run ? this.posture?.value : undefined;
    const stored = this.isRetiring ? undefined : link.charter;
    const isAnswering = sight !== undefined;
    return { self, memory, stored, reports: link.reports, run, isAnswering, posture, senses, nowMs: clock.now() };
  }

  private ownPulse(mind: Mind): Pulse {
    const { self, memory, run, senses } = mind;
    const { epoch = 0, leader, election, handover } = memory.charter ?? {};
    const trouble = troubleOf(mind);
    const isLeading = leader === self && !election && !trouble && Boolean(run ?? handover);
    return { id: self, epoch, isLeading, trouble, doubts: senses.doubters.has(self) };
  }

  private async move(signal: AbortSignal): Promise<never> {
    const { clock, log } = this.options;
    for (let failures = 0; ; ) {
      let hasMoved = false;
      try {
        hasMoved = await this.inTurn(() => this.attempt(signal));
        if (hasMoved || !this.link.isBehind) [failures, this.fault] = [0, undefined];
      } catch (error) {
        signal.throwIfAborted();
        if (this.fault !== explain(error)) log(explain(error));
        this.fault = explain(error);
        const { epoch } = this.link.charter ?? {};
        const dueMs = clock.now() + backoffMs(++failures, RETRY_MS.first, RETRY_MS.longest);
        while (clock.now() < dueMs && this.link.charter?.epoch === epoch)
          await this.wakeups.moves.wait(signal, dueMs - clock.now());
        continue;
      }
      if (hasMoved) signal.throwIfAborted();
      else await this.wakeups.moves.wait(signal, this.hearing.periodMs / 2);
    }
  }

  /** False if there is nothing to do until there is news. */
  private async attempt(outer: AbortSignal): Promise<boolean> {
    const move = nextMove(this.mind());
    if (move.kind === 'wait' || (this.link.isBehind && (move.kind === 'write' || move.kind === 'report'))) return false;
    const stopping = new AbortController();
    const { signal, release } = linkedSignal(outer, stopping.signal);
    const work = this.make(move, signal);
    this.acting = { move, epoch: this.memory.charter?.epoch ?? 0, stopping, ended: work.catch(() => {}) };
    return work.finally(() => {
      release();
      this.acting = undefined;
    });
  }

  private async make(move: Exclude<Move, { kind: 'wait' }>, signal: AbortSignal): Promise<boolean> {
    const { primitives, self, kill, log } = this.options;
    const { periodMs } = this.hearing;
    const inTime = <T>(timeoutMs: number, work: (signal: AbortSignal) => Promise<T>) =>
      bounded(work, timeoutMs, 'a server', signal);
    const earlier = this.posture;
    let posture: Posture;
    switch (move.kind) {
      case 'remember':
        this.remember(move.memory);
        return true;
      // Both are conditional, so one that lands late does no harm. A leader must not be kept from fencing itself.
      case 'write':
        return within(this.link.write(move.charter), 4 * periodMs, 'the cluster store', signal);
      case 'report':
        return within(this.link.report(self, move.report), 4 * periodMs, 'the cluster store', signal);
      case 'kill':
        log('its server is killed');
        await kill();
        return true;
      case 'detach':
        this.posture = undefined;
        posture = { kind: 'detached', position: await primitives.detach(signal) };
        break;
      case 'drain':
        this.posture = undefined;
        posture = { kind: 'drained', isLevel: true };
        await inTime(DRAIN_MS, (limit) => primitives.drain(move.heir, limit)).catch((error) => {
          log(`${move.heir.node} did not catch up: ${explain(error)}`);
          posture = { kind: 'drained', isLevel: false };
        });
        break;
      case 'lead':
        if (earlier?.value.kind !== 'leading') this.posture = undefined;
        posture = {
          kind: 'leading',
          key: move.key,
          mark: await inTime(COMMAND_MS, (limit) => primitives.lead(move.term, limit)),
        };
        break;
      case 'follow':
        if (earlier?.value.kind !== 'following') this.posture = undefined;
        await inTime(COMMAND_MS, (limit) => primitives.follow(move.term, limit));
        posture = { kind: 'following', key: move.key };
        break;
      case 'realign':
        log(`it copies the data of ${move.term.leader.node} (${move.how})`);
        this.remember(move.before);
        [this.posture, this.isRealigning] = [undefined, true];
        await primitives.realign(move.term, move.how, signal).finally(() => (this.isRealigning = false));
        signal.throwIfAborted();
        this.remember({ ...this.memory, lineage: move.lineage, run: this.options.run() });
        posture = { kind: 'following', key: move.key };
    }
    if (move.kind !== 'drain') signal.throwIfAborted();
    this.posture = { run: this.options.run(), value: posture };
    // What was seen before may be of another term.
    if (this.sight) this.sight.value = { ...this.sight.value, followers: {}, isStranded: false };
    this.stir();
    return true;
  }

  private async look(signal: AbortSignal): Promise<never> {
    const { clock, primitives } = this.options;
    for (;;) {
      const [run, { posture }] = [this.options.run(), this];
      const timeoutMs = this.memory.charter?.policy.timeoutMs ?? COMMAND_MS;
      const value =
        run && (await bounded((limit) => primitives.look(limit), timeoutMs, 'a server', signal).catch(() => undefined));
      if (posture === this.posture) this.sight = run && value ? { run, value } : undefined;
      if (value) this.hearing.see(value);
      if (this.currentSight()?.alarm && clock.now() - this.stirredMs > ALARM_RETRY_MS) this.repeatOrder();
      this.notice();
      const isWaited = this.state.role === 'closed' || (this.memory.charter?.quorums.length ?? 0) > 1;
      const isEager = isWaited && clock.now() - this.stirredMs < EAGER_FOR_MS;
      await this.wakeups.looks.wait(signal, isEager ? EAGER_LOOK_MS : this.hearing.periodMs);
    }
  }
}

function headlineOf(charter: Charter): string {
  const { epoch, election, leader } = charter;
  return `epoch ${epoch}: ${election ? `an election (${election.cause})` : `${memberIn(charter, leader)?.node} leads`}`;
}
