import { CONSENSUS, isEtcd, isLed, type Service } from '../plan/model.ts';
import { adminOf } from './credentials.ts';
import type { Departures } from './departures.ts';
import type { Fate } from './nodes.ts';
import { type MemberRecord, memberKey } from './records.ts';
import { lastGates, relationsOf } from './removals.ts';
import { gate, type Situation, type Step, stepId } from './steps.ts';

/** The steps that change one service's replica sets, each after the one before it, and what they wait for besides. */
export abstract class Chain {
  protected readonly situation: Situation;
  protected readonly fates: Map<string, Fate>;
  protected readonly departures: Departures;
  protected readonly service: Service;
  protected readonly name: string;
  protected readonly memberSteps: Step[];
  protected readonly chain: Step[] = [];

  constructor(
    situation: Situation,
    fates: Map<string, Fate>,
    departures: Departures,
    service: Service,
    memberSteps: Step[],
  ) {
    this.situation = situation;
    this.fates = fates;
    this.departures = departures;
    this.service = service;
    this.name = service.name;
    this.memberSteps = memberSteps;
  }

  abstract steps(): Step[];

  protected add(step: Step): void {
    if (isLed(this.service)) step.after.push(gate.quorum(CONSENSUS));
    step.after.push(...(this.chain.at(-1)?.holds.slice(0, 1) ?? []), stepId.certify(adminOf(this.name)));
    this.chain.push(step);
  }

  /** Until such a step is done, nobody can use the set. */
  protected asQuorum(step: Step): Step {
    step.holds.push(gate.quorum(this.name), gate.service(this.name), gate.weakened(this.name));
    return step;
  }

  /** The steps that bring seated members back, and wait for no change of membership themselves. */
  protected mending(): string[] {
    const { name, departures } = this;
    const seated = departures.membersOf(name).filter((member) => departures.standingOf(member) === 'seated');
    const nodes = new Set(seated.flatMap(({ node }) => (this.isReachable(node) ? node : [])));
    // On the node of an early leaver, the step is its successor's.
    const successors = new Set(departures.of(name).flatMap(({ member, isEarly }) => (isEarly ? member.node : [])));
    const isMending = ({ node = '', after }: Step) =>
      nodes.has(node) && !successors.has(node) && !after.includes(gate.weakened(name));
    const ids = this.memberSteps.filter(isMending).map(({ id }) => id);
    // A client's certificate may wait for a new voter's machine, and that for a leaver of this set.
    const certified = !isEtcd(this.service) && !this.situation.goal.recovery ? [] : [...nodes];
    return [...ids, ...[...nodes].map(gate.agent), ...certified.map((node) => stepId.certify(memberKey(name, node)))];
  }

  /** A voter stays until the set is as planned without it, and those who use the set know of the others or have gone. */
  protected lettingGo(): string[] {
    return lastGates(this.name, relationsOf(this.situation).get(this.name)?.dependants ?? []);
  }

  protected onNode(node: string): string[] {
    return [stepId.launch(node), gate.machine(node), gate.agent(node), stepId.certify(memberKey(this.name, node))];
  }

  protected isInTheWay({ node: leaving }: MemberRecord, node: string): boolean {
    const place = this.fates.get(node)?.spec?.place;
    return leaving === node || (place !== undefined && this.fates.get(leaving)?.record?.spec.place === place);
  }

  protected isReachable(node: string): boolean {
    return this.fates.get(node)?.seen?.state === 'up';
  }
}
