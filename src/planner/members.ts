import { MusterError } from '../base/errors.ts';
import type { Read, Self, Service } from '../plan/model.ts';
import { type Decision, decide, isServing, type MemberFacts } from './actions.ts';
import { inputsOf, type MemberInputs, type Scope } from './inputs.ts';
import type { Fate } from './nodes.ts';
import { agentOf } from './observed.ts';
import { outputsOf } from './outputs.ts';
import { dataFolder, type MemberRecord, memberKey } from './records.ts';
import { gate, makeStep, type Situation, type Step, stepId } from './steps.ts';

/** Plans the steps that bring members up, service by service, each after those that it needs. */
export class MemberPlanner {
  private readonly situation: Situation;
  private readonly fates: Map<string, Fate>;
  private readonly services: Map<string, Service>;
  private readonly outputs = new Map<string, Scope[string]>();
  private readonly knownAddresses = new Set<string>();
  private readonly knownOutputs = new Set<string>();
  /** What a dependant of each service waits for: that service or, if it has nothing to do, what it needs. */
  private readonly gates = new Map<string, string[]>();

  constructor(situation: Situation, fates: Map<string, Fate>) {
    this.situation = situation;
    this.fates = fates;
    this.services = new Map(situation.plan.services.map((service) => [service.name, service]));
  }

  steps(): Step[] {
    return this.situation.plan.services.flatMap((service) => {
      const { name, nodes, commands } = service;
      const needs = [...new Set(service.needs.flatMap((need) => this.gates.get(need) ?? []))];
      const isPlaced = nodes.every((node) => this.fates.get(node)?.isSettled);
      if (isPlaced) this.knownAddresses.add(name);
      const steps = this.serviceSteps(service, needs);
      const mayWrite = ({ work }: Step) =>
        work.kind === 'member' ? work.actions.some((each) => each === 'boot' || each === 'once') : true;
      // Outputs are cleared along with the program that wrote them.
      const mayClear = !commands.boot && nodes.some((node) => this.recordOf(service, node)?.setup.commands.boot);
      if (isPlaced && !mayClear && !steps.some(mayWrite)) this.knownOutputs.add(name);
      this.gates.set(name, steps.length > 0 ? [gate.service(name)] : needs);
      return steps;
    });
  }

  private serviceSteps(service: Service, needs: string[]): Step[] {
    const { name, commands } = service;
    // With no member to give them to, its inputs need not exist.
    if (service.nodes.length === 0) return [];
    const once = this.situation.records.once.get(name);
    if (commands.once && once?.state === 'started') {
      // While the program runs, this has the id of a running step, and so does not fire.
      const message = `the once program of "${name}" was started on ${once.node}, and its outcome is unknown`;
      const hint = `Find out whether it finished, then run "muster resolve ${name} --done" or "--retry".`;
      return [blocked(stepId.once(name), name, new MusterError('refused', message, hint), [])];
    }
    try {
      return this.memberSteps(service, needs, Boolean(commands.once) && once?.key !== service.onceKey);
    } catch (error) {
      if (!(error instanceof MusterError)) throw error;
      return [blocked(stepId.member(name, ''), name, error, needs)];
    }
  }

  private memberSteps(service: Service, needs: string[], isOncePending: boolean): Step[] {
    const fillIn = inputsOf(service, (reads) => this.lookUp(reads));
    const members = service.nodes.map((node) => this.factsOf(service, node, fillIn));
    // A member that is out of service anyway runs it, if there is one: it could not start before that.
    const runner = isOncePending ? (members.find((member) => !isServing(member)) ?? members[0]) : undefined;
    const weakened = gate.weakened(service.name);
    const turns = { serving: [weakened], ailing: [] as string[] };
    return members.flatMap((member) => {
      const facts = { ...member, runsOnce: member === runner };
      const decision = decide(facts);
      if (decision.actions.length === 0) return [];
      const step = memberStep(facts, decision);
      step.after.push(...needs);
      if (!isServing(member) || decision.ailment) step.holds.push(weakened);
      // A change goes to one member at a time, first to those that are down, and then only while all the others serve.
      if (member.record?.phase === 'serving' && !decision.ailment && decision.actions.includes('ready')) {
        const queue = isServing(member) ? 'serving' : 'ailing';
        step.after.push(...turns[queue]);
        turns[queue] = queue === 'serving' ? [weakened, step.id] : [step.id];
      }
      return step;
    });
  }

  private factsOf(service: Service, node: string, fillIn: (self: Self) => MemberInputs): Omit<MemberFacts, 'runsOnce'> {
    const { plan, observed, goal } = this.situation;
    const { name } = service;
    const { isSettled, record: machine, spec, seen } = this.fates.get(node) as Fate;
    const record = this.recordOf(service, node);
    const [address, data] = [machine?.address ?? '', dataFolder(machine?.root ?? '', name)];
    const self = { address, node, service: name, deployment: plan.name, zone: spec?.zone ?? '', data };
    const agent = agentOf(seen);
    const ailment = record && observed.ailments.get(memberKey(name, node));
    return {
      service,
      node,
      record,
      inputs: isSettled ? fillIn(self) : undefined,
      ailment,
      isStopped: Boolean(ailment && record.isSupervised && agent && !agent.processes.get(name)?.pid),
      isRestartAsked: record !== undefined && goal.restart.get(record.id) === record.generation,
    };
  }

  /** The member that is there and stays. */
  private recordOf(service: Service, node: string): MemberRecord | undefined {
    const record = this.situation.records.members.get(memberKey(service.name, node));
    return record?.phase === 'removing' || this.fates.get(node)?.ending ? undefined : record;
  }

  private lookUp(reads: Read[]): Scope | undefined {
    const { plan, records } = this.situation;
    const scope: Scope = { vars: plan.vars };
    for (const { source, path } of reads) {
      if (!(path[0] === 'addresses' ? this.knownAddresses : this.knownOutputs).has(source)) return undefined;
      const outputs = this.outputs.get(source) ?? outputsOf(this.services.get(source) as Service, records);
      this.outputs.set(source, outputs);
      scope[source] = outputs;
    }
    return scope;
  }
}

function memberStep(facts: MemberFacts, { actions, reason, isRestart, ailment }: Decision): Step {
  const { service, node, record, inputs, isRestartAsked, runsOnce } = facts;
  const { name, commands } = service;
  const words = actions.flatMap((action) => {
    if (action === 'start') return record?.isSupervised ? 'restart' : 'start';
    if (action === 'files') return actions.length === 1 ? 'record' : [];
    return action === 'recheck' || (action === 'ready' && !commands.ready) ? [] : action;
  });
  let action = record?.phase === 'serving' || record?.phase === 'terminating' ? 'update' : 'create';
  if (runsOnce) action = 'run once';
  else if (ailment) action = 'repair';
  else if (isRestartAsked) action = 'restart';
  const known = inputs?.unknown.length === 0 ? inputs : undefined;
  const needsAgent = commands.run || record?.isSupervised;
  const own = stepId.member(name, node);
  // The step with the once program has one id wherever it runs, so a later planning that picks another node
  // cannot start a second. It and the member's ordinary step keep each other out.
  const once = runsOnce
    ? { id: stepId.once(name), holds: [gate.once(own)], after: [own] }
    : { id: own, holds: [], after: [gate.once(own), ...(actions.includes('start') ? [stepId.once(name)] : [])] };
  return makeStep({
    id: once.id,
    action,
    service: name,
    node,
    detail: [words.join(', '), reason && `(${reason})`].filter(Boolean).join(' '),
    tentative: record !== undefined && !known,
    work: { kind: 'member', service, node, actions, inputs: known, isRestart, ailment },
    holds: [gate.service(name), ...once.holds, ...(actions.includes('stop') ? [gate.occupied(node)] : [])],
    after: [
      ...once.after,
      stepId.launch(node),
      gate.machine(node),
      ...(needsAgent ? [gate.agent(node)] : []),
      ...(record ? [] : [gate.crowded(node)]),
    ],
  });
}

function blocked(id: string, service: string, error: MusterError, after: string[]): Step {
  const work = { kind: 'blocked', error } as const;
  return makeStep({
    id,
    action: 'blocked',
    service,
    detail: error.message,
    work,
    holds: [gate.service(service)],
    after,
  });
}
