import { join } from 'node:path';
import { MusterError, messageOf, Unreachable } from '../base/errors.ts';
import { bundleOf } from '../host/daemon.ts';
import type { Host } from '../host/interface.ts';
import { ShellHost } from '../host/shell-host.ts';
import type { Broker, Enrolment } from '../plan/model.ts';
import { type CourierRecord, courierOf, type NodeRecord } from '../planner/records.ts';
import type { ProviderContext } from '../providers/interface.ts';
import type { SshMachine } from '../providers/ssh/login.ts';
import { AmqpTransport } from '../transports/amqp.ts';
import type { Errand } from './interface.ts';
import { type Login, nameOf } from './protocol.ts';

export type Opened = Awaited<ReturnType<typeof AmqpTransport.open>>;

export const enrolmentOf = ({ spec }: NodeRecord) => spec.install as Enrolment;

export const unlessFailed = (error: unknown): undefined => {
  if (!(error instanceof MusterError) || error.code === 'interrupted' || error.code === 'locked') throw error;
};

/** What a deployment's couriers are called, and how each is reached. */
export class Desk {
  readonly context: Pick<ProviderContext, 'deployment' | 'folder' | 'nodes'>;

  constructor(context: Desk['context']) {
    this.context = context;
  }

  async connect(node: NodeRecord, signal: AbortSignal): Promise<Host> {
    if (this.recordOf(node)?.state === 'enrolled')
      return this.hostOf(node, await this.open(node, enrolmentOf(node).broker, signal));
    const hint = `"muster agent create ${node.spec.name}" prints a new install script.`;
    throw new Unreachable('permanent', `the agent on ${node.spec.name} was deleted, and with it the way there`, hint);
  }

  open(node: NodeRecord, broker: Broker, signal: AbortSignal): Promise<Opened> {
    return AmqpTransport.open(broker, this.nameOf(node), node.spec.name, signal);
  }

  hostOf(node: NodeRecord, { transport, greeting }: Opened): Host {
    const place = this.placeOf(node);
    return new ShellHost({
      ...place,
      transport,
      root: node.root ?? `${(node.spec.machine as SshMachine).workDir}/${place.deployment.name}/${node.spec.name}`,
      isDisposable: false,
      courier: { node: greeting.node, isCurrent: greeting.version === bundleOf('courier').version },
    });
  }

  loginOf(node: NodeRecord, { host, port, vhost, isSecure, ca }: Broker): Login {
    return { host, port, vhost, isSecure, ca, user: this.nameOf(node), password: this.recordOf(node)?.password ?? '' };
  }

  /** As it is now: the caller's copy of the node may be from before the last errand. */
  recordOf({ spec }: NodeRecord): CourierRecord | undefined {
    return courierOf(this.context.nodes.get(spec.name));
  }

  placeOf({ id, spec }: NodeRecord) {
    return { deployment: this.context.deployment, node: { id, name: spec.name } };
  }

  nameOf({ id, spec }: NodeRecord): string {
    const { deployment } = this.context;
    return nameOf({ deployment: deployment.name, deploymentId: deployment.id, node: spec.name, nodeId: id });
  }

  fileOf({ spec }: NodeRecord): string {
    return join(this.context.folder, `install-${spec.name}.sh`);
  }

  warning({ spec }: NodeRecord, { warn }: Errand) {
    return (error: unknown) => {
      unlessFailed(error);
      warn(`${spec.name} may have left a user and queues behind: ${messageOf(error)}`);
    };
  }
}
