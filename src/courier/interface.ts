import type { Host } from '../host/interface.ts';
import type { Broker, NodeSpec } from '../plan/model.ts';
import type { NodeRecord } from '../planner/records.ts';
import type { Asset, LaunchContext } from '../providers/interface.ts';

export type Errand = Omit<LaunchContext, 'nodes'>;

/** The machines that are reached through a broker, and what each has there. Every call may be repeated. */
export interface Couriers {
  /** Makes the node's objects, and gives its install script. With `isSent`, one that has expired is not renewed. */
  invite(node: NodeRecord, errand: Errand, isSent?: boolean): Promise<string>;
  /** Waits for that script to be run, and then ends its credential. */
  receive(node: NodeRecord, errand: Errand): Promise<Host>;
  /** Both of those, with the script shown to the user in between. */
  enrol(node: NodeRecord, errand: Errand): Promise<Host>;
  connect(node: NodeRecord, signal: AbortSignal): Promise<Host>;
  /** Makes its objects again, should the broker have lost them. */
  restore(node: NodeRecord, signal: AbortSignal): Promise<void>;
  /** Leaves this Muster's courier running, and calling `broker`. If that fails, the old one is back. */
  renew(node: NodeRecord, broker: Broker, errand: Errand): Promise<Host>;
  /** Deletes its objects. Unless the machine `isLost`, the courier is first taken off it. False if that gave no answer. */
  dismiss(node: NodeRecord, errand: Errand, isLost: boolean): Promise<boolean>;
  /** All that the brokers of these nodes have under the deployment's name. It needs no record. */
  inventory(specs: NodeSpec[], signal: AbortSignal): Promise<Asset[]>;
  /** The objects that the node must have, and those that it may. */
  holdings(node: NodeRecord): { needed: Pick<Asset, 'kind' | 'id'>[]; allowed: Pick<Asset, 'kind' | 'id'>[] };
}
