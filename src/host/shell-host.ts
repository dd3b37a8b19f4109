import { type Assignment, FAILURE } from '../agent/protocol.ts';
import { systemClock } from '../base/clock.ts';
import { isTransient, MusterError } from '../base/errors.ts';
import { retry } from '../base/retry.ts';
import type { Order } from '../drivers/interface.ts';
import type { AgentState, NodeObservation } from '../planner/observed.ts';
import { quote } from '../transports/quote.ts';
import { AgentClient, AgentStopped } from './agent-client.ts';
import { agentBundle, agentFolder, installAgent, removeAgent } from './agent-install.ts';
import { claim, isClaimed, release, removeMember } from './claim.ts';
import { stage } from './files.ts';
import {
  type Content,
  CREDENTIALS,
  type Credentials,
  type Host,
  type LogName,
  type Member,
  type PartSpec,
  type ProcessSpec,
  type Program,
  SNAPSHOT,
  type StagedFile,
} from './interface.ts';
import { runProgram } from './program.ts';
import { foldersOf, type Site, tagsOf } from './site.ts';
import { parseTail, tailScript } from './tail.ts';

const AGENT_START_MS = 30_000;
/** To end a hook that is running, and look at the group. */
const ATTACH_MS = 10_000;
/** For a driver to try its settings out. */
const VET_MS = 30_000;

/** Ending a process may take its whole grace and then a kill, and so may a stop that this one queues behind. */
const stoppingMs = (stopTimeoutMs: number) => 2 * stopTimeoutMs + 5000;

/** A host that is worked on through sh, which makes it behave the same on every transport. */
export class ShellHost implements Host {
  private readonly site: Site;
  private readonly client: AgentClient;

  constructor(site: Site) {
    this.site = site;
    this.client = new AgentClient(site);
  }

  /** Takes up a place on the machine. The transport is closed if that fails. */
  static async claim(site: Site, signal?: AbortSignal): Promise<{ host: Host; root: string }> {
    try {
      const root = await claim(site, signal);
      return { host: new ShellHost({ ...site, root }), root };
    } catch (error) {
      await site.transport.close();
      throw error;
    }
  }

  get isOpen(): boolean {
    return this.site.transport.isOpen;
  }

  async inspect(hasAgent: boolean, signal?: AbortSignal): Promise<NodeObservation> {
    if (!(await isClaimed(this.site, signal))) return { state: 'gone' };
    if (!hasAgent) return { state: 'up' };
    const agent = await this.agent(signal).catch((error) => {
      if (!isTransient(error) || !this.isOpen) throw error;
      return error instanceof AgentStopped ? ('stopped' as const) : ('nonresponsive' as const);
    });
    return { state: 'up', agent };
  }

  stage(member: Member, files: StagedFile[], obsolete: string[], signal?: AbortSignal) {
    return stage(this.site, member, files, obsolete, signal);
  }

  run(member: Member, program: Program, signal?: AbortSignal) {
    return runProgram(this.site, member, program, signal);
  }

  remove(member: Member, files: string[], stopTimeoutMs: number, signal?: AbortSignal) {
    return removeMember(this.site, member, files, stopTimeoutMs, signal);
  }

  async installAgent(signal?: AbortSignal): Promise<string | undefined> {
    this.client.close();
    const warning = await installAgent(this.site, signal);
    const folder = agentFolder(this.site);
    const hint = `Its log is ${folder}/agent.log on ${this.site.node.name}.`;
    const explainSilence = async (error: unknown) => {
      const failure = await this.site.transport.script(`cat ${quote(`${folder}/${FAILURE}`)} 2>/dev/null || :`, signal);
      throw failure.length > 0 ? new MusterError('failed', `the agent cannot start: ${failure}`, hint) : error;
    };
    const options = { clock: systemClock, signal, timeoutMs: AGENT_START_MS, when: isTransient };
    await retry(() => this.agent(signal).catch(explainSilence), options).catch((error) => {
      throw error instanceof AgentStopped ? new MusterError('failed', 'the agent did not start', hint) : error;
    });
    return warning;
  }

  removeAgent(signal?: AbortSignal): Promise<void> {
    this.client.close();
    return removeAgent(this.site, signal);
  }

  async agent(signal?: AbortSignal): Promise<AgentState> {
    const { pid, version, processes, peers, replicas } = await this.client.request({ type: 'status' }, signal);
    return {
      pid,
      isCurrent: version === agentBundle().version,
      processes: new Map(processes),
      peers: new Map(peers),
      replicas: new Map(replicas),
    };
  }

  async start(member: Member, process: ProcessSpec, signal?: AbortSignal) {
    const request = { type: 'assign', ...this.assigning(member, process) } as const;
    await this.client.request(request, signal, VET_MS + stoppingMs(process.stopTimeoutMs));
  }

  async vet(member: Member, process: ProcessSpec, signal?: AbortSignal) {
    await this.client.request({ type: 'vet', ...this.assigning(member, process) }, signal, VET_MS);
  }

  adjust(member: Member, process: ProcessSpec, signal?: AbortSignal): Promise<boolean> {
    return this.client.request({ type: 'adjust', ...this.assigning(member, process) }, signal, 2 * VET_MS);
  }

  async stop({ service }: Member, stopTimeoutMs: number, signal?: AbortSignal): Promise<void> {
    await this.client.request({ type: 'unassign', service, stopTimeoutMs }, signal, stoppingMs(stopTimeoutMs));
  }

  async probe({ service }: Member, timeoutMs: number, signal?: AbortSignal): Promise<string | undefined> {
    return (await this.client.request({ type: 'probe', service, timeoutMs }, signal, timeoutMs)) ?? undefined;
  }

  async attach(member: Member, part: PartSpec, signal?: AbortSignal): Promise<void> {
    const folders = foldersOf(this.site, member);
    const env = { ...part.env, MUSTER_TAGS: tagsOf(this.site.node.id, member.id) };
    const attachment = { ...part, env, folder: folders.work, privateFolder: folders.private };
    await this.client.request({ type: 'attach', service: member.service, attachment }, signal, ATTACH_MS);
  }

  async detach({ service }: Member, signal?: AbortSignal): Promise<void> {
    await this.client.request({ type: 'detach', service }, signal, ATTACH_MS);
  }

  async entrust(member: Member, credentials: Credentials, signal?: AbortSignal): Promise<void> {
    const files = Object.entries(credentials).map(([name, content]): [string, string] => [
      `${foldersOf(this.site, member).private}/${CREDENTIALS[name as keyof Credentials]}`,
      Buffer.from(content).toString('base64'),
    ]);
    await this.client.request({ type: 'entrust', service: member.service, files }, signal);
  }

  async order({ service }: Member, order: Order, timeoutMs: number, signal?: AbortSignal): Promise<void> {
    await this.client.request({ type: 'order', service, order }, signal, timeoutMs);
  }

  sendSnapshot(member: Member, content: Content, signal?: AbortSignal): Promise<void> {
    return this.site.transport.upload(`${foldersOf(this.site, member).private}/${SNAPSHOT}`, content, signal);
  }

  tunnel(endpoint: string, hasAgent = true) {
    const { transport } = this.site;
    if (transport.isLocal) return undefined;
    return hasAgent
      ? this.relay(['sh', `${agentFolder(this.site)}/start`, 'relay', endpoint])
      : transport.forward(endpoint);
  }

  relay(command: string[]) {
    return this.site.transport.relay(command);
  }

  async readLog(member: Member, name: LogName, offset: number | undefined, signal?: AbortSignal) {
    const log = this.logOf(member, name);
    // Just after a rotation, the latest lines are in the older file.
    const files = offset === undefined ? [`${log}.1`, log] : [log];
    const read = async (file: string) =>
      parseTail(await this.site.transport.script(tailScript(file, offset ?? 0), signal));
    const chunks = await Promise.all(files.map(read));
    return { chunks, offset: chunks.at(-1)?.offset ?? 0 };
  }

  release(signal?: AbortSignal): Promise<void> {
    this.client.close();
    return release(this.site, signal);
  }

  close(): Promise<void> {
    this.client.close();
    return this.site.transport.close();
  }

  private assigning(member: Member, { env, generation, ...process }: ProcessSpec) {
    const tag = tagsOf(`${member.id}-run`);
    const assignment: Assignment = {
      version: `${member.id} ${generation}`,
      ...process,
      env: { ...env, MUSTER_TAGS: tagsOf(this.site.node.id, member.id) + tag },
      tag,
      folder: foldersOf(this.site, member).work,
      log: this.logOf(member, 'run'),
    };
    return { service: member.service, assignment };
  }

  private logOf(member: Member, name: LogName): string {
    return `${foldersOf(this.site, member).private}/${name}.log`;
  }
}
