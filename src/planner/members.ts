import { MusterError } from '../base/errors.ts';
import type { Read, Service } from '../plan/model.ts';
import { type Decision, decide } from './actions.ts';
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
    const once = this.situation.records.once.get(name);
    if (commands.once && once?.state === 'started') {
      const message = `the once program of "${name}" was started on ${once.node}, and its outcome is unknown`;
      const hint = `Find out whether it finished, then run "muster resolve ${name} --done" or "--retry".`;
      return [blocked(name, once.node, new MusterError('refused', message, hint), [])];
    }
    const isOncePending = Boolean(commands.once) && once?.key !== service.onceKey;
    const reachable = () => service.nodes.find((node) => this.fates.get(node)?.seen?.state !== 'unreachable');
    const onceNode = isOncePending ? (reachable() ?? service.nodes[0]) : undefined;
    try {
      return this.memberSteps(service, needs, onceNode);
    } catch (error) {
      if (!(error instanceof MusterError)) throw error;
      return [blocked(name, undefined, error, needs)];
    }
  }

  private memberSteps(service: Service, needs: string[], onceNode: string | undefined): Step[] {
    const { plan, observed, goal } = this.situation;
    const { name } = service;
    const fillIn = inputsOf(service, (reads) => this.lookUp(reads));
    const steps: Step[] = [];
    let turn = gate.weakened(name);
    for (const node of service.nodes) {
      const key = memberKey(name, node);
      const { isSettled, record: machine, spec, seen } = this.fates.get(node) as Fate;
      const record = this.recordOf(service, node);
      const [address, data] = [machine?.address ?? '', dataFolder(machine?.root ?? '', name)];
      const self = { address, node, service: name, deployment: plan.name, zone: spec?.zone ?? '', data };
      const inputs = isSettled ? fillIn(self) : undefined;
      const agent = agentOf(seen);
      const ailment = record && observed.ailments.get(key);
      const isStopped = Boolean(ailment && record.isSupervised && agent && !agent.processes.get(name)?.pid);
      const isRestartAsked = record !== undefined && goal.restart.get(record.id) === record.generation;
      const decision = decide({
        service,
        record,
        inputs,
        ailment,
        isStopped,
        isRestartAsked,
        runsOnce: node === onceNode,
      });
      if (decision.actions.length === 0) continue;

      const step = memberStep(service, node, record, inputs, decision, isRestartAsked);
      step.after.push(...needs);
      // A member whose agent is down most likely serves all the same.
      const isAiling = ailment !== undefined && (ailment.kind !== 'unsure' || decision.ailment !== undefined);
      const isServing = record?.phase === 'serving' && record.done.ready !== undefined && !isAiling;
      if (node === onceNode) step.holds.push(gate.once(name), gate.weakened(name));
      else if (!isServing) step.holds.push(gate.weakened(name));
      else if (decision.actions.includes('ready')) {
        // Members that serve change one at a time, and only while all the others serve.
        step.after.push(gate.weakened(name), turn);
        turn = step.id;
      }
      if (node !== onceNode && decision.actions.includes('start')) step.after.push(gate.once(name));
      steps.push(step);
    }
    return steps;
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

function memberStep(
  service: Service,
  node: string,
  record: MemberRecord | undefined,
  inputs: MemberInputs | undefined,
  { actions, reason, isRestart, ailment }: Decision,
  isRestartAsked: boolean,
): Step {
  const { name, commands } = service;
  const words = actions.flatMap((action) => {
    if (action === 'start') return record?.isSupervised ? 'restart' : 'start';
    if (action === 'files') return actions.length === 1 ? 'record' : [];
    return action === 'recheck' || (action === 'ready' && !commands.ready) ? [] : action;
  });
  let action = record?.phase === 'serving' || record?.phase === 'terminating' ? 'update' : 'create';
  if (ailment) action = 'repair';
  else if (isRestartAsked) action = 'restart';
  const known = inputs?.unknown.length === 0 ? inputs : undefined;
  const needsAgent = commands.run || record?.isSupervised;
  return makeStep({
    id: stepId.member(name, node),
    action,
    service: name,
    node,
    detail: [words.join(', '), reason && `(${reason})`].filter(Boolean).join(' '),
    tentative: record !== undefined && !known,
    work: { kind: 'member', service, node, actions, inputs: known, isRestart, ailment },
    holds: [gate.service(name), ...(actions.includes('stop') ? [gate.occupied(node)] : [])],
    after: [
      stepId.launch(node),
      gate.machine(node),
      ...(needsAgent ? [gate.agent(node)] : []),
      ...(record ? [] : [gate.crowded(node)]),
    ],
  });
}

/** With a node, it has the id of that member's step, so that it does not fire while that step is at work. */
function blocked(service: string, node: string | undefined, error: MusterError, after: string[]): Step {
  const id = stepId.member(service, node ?? '');
  const holds = [gate.service(service)];
  return makeStep({
    id,
    action: 'blocked',
    service,
    node,
    detail: error.message,
    work: { kind: 'blocked', error },
    holds,
    after,
  });
}
