import type * as z from 'zod/mini';
import type { CloudStatus } from '../../lib/fleet.js';
import type { Couriers } from '../courier/interface.ts';
import type { Host } from '../host/interface.ts';
import type { InstallMethod, NodeSpec } from '../plan/model.ts';
import type { NodeRecord } from '../planner/records.ts';

type Path = readonly (string | number)[];

export interface LaunchContext {
  signal: AbortSignal;
  /** Records what it takes to find the machine again. Call it before changing anything. */
  remember(handle: NodeRecord['handle']): Promise<void>;
  /** The deployment's other nodes. */
  nodes: Iterable<NodeRecord>;
  progress(message: string): void;
  warn(message: string): void;
  /** Shows the user a script to run on the machine. */
  announce(script: { script: string; file: string; expires: string }): void;
}

/** Something in a cloud or a broker that carries the deployment's name. The rest is from its tags or its name too. */
export interface Asset {
  kind: 'machine' | 'address' | 'user' | 'exchange' | 'queue';
  id: string;
  deploymentId: string;
  node: string;
  nodeId: string;
  /** Resolves once it is gone. */
  discard(): Promise<void>;
}

export interface Visit {
  host: Host;
  address: string;
}

/** Where machines come from. A failure that may pass is thrown as a transient `Unreachable`, and is tried again. */
export interface Provider {
  /** Called again for the same node, it finds the machine that it made. */
  launch(node: NodeRecord, context: LaunchContext): Promise<{ host: Host; address: string; root: string }>;
  /** Undefined if the provider knows that there is no such machine. */
  connect(node: NodeRecord, signal: AbortSignal): Promise<Host | undefined>;
  /** For a machine that exists before its node is launched. Nothing is written, there or here. */
  visit?(spec: NodeSpec, signal: AbortSignal): Promise<Visit>;
  /** Resolves only once the machine is known to be gone. `connect` gives the run's connection to it. */
  destroy(node: NodeRecord, connect: () => Promise<Host | undefined>, signal: AbortSignal): Promise<void>;
  /** Where other nodes find its SSH server. */
  doorOf?(node: NodeRecord): string;
  /** The next three are for a cloud. This one asks it nothing, unless `isFresh`. */
  cloudStatus?(node: NodeRecord, isFresh: boolean, signal: AbortSignal): Promise<CloudStatus | undefined>;
  /** All that the clouds of these nodes have under the deployment's name. It needs no record. */
  inventory?(specs: NodeSpec[], signal: AbortSignal): Promise<Asset[]>;
  /** Whether an asset that is tagged for a node is the one on record, or may yet be. */
  holds?(node: NodeRecord, asset: Asset): boolean;
  close(): Promise<void>;
}

export interface ProviderContext {
  deployment: { id: string; name: string };
  /** The deployment's private folder on this machine. */
  folder: string;
  /** By name, as the ledger has them at each moment. */
  nodes: ReadonlyMap<string, NodeRecord>;
  /** The run's connection to a node. */
  connect(node: NodeRecord): Promise<Host | undefined>;
  couriers(): Promise<Couriers>;
}

export interface PoolContext {
  pool: string;
  /** The plan's folder. */
  folder: string;
  install: InstallMethod;
  /** Makes a value a secret of the plan. */
  hide(secret: string): void;
  /** Whether the pool has a key, even one that was left out of its settings as faulty. */
  isGiven(...path: string[]): boolean;
  /** Reports a fault at a path within the pool. */
  fault(path: Path, message: string): void;
  warn(path: Path, message: string): void;
}

/** A node, and the path within its pool that names it. */
export type PoolNode = Omit<NodeSpec, 'roles' | 'provider'> & { path: Path };

export interface ProviderDefinition<Keys extends z.core.$ZodLooseShape = z.core.$ZodLooseShape> {
  name: string;
  /** The first is the default. */
  installs: readonly [InstallMethod, ...InstallMethod[]];
  /** What its pools may say. Every key is optional, so that one fault hides no other. */
  poolKeys: Keys;
  nodes(pool: z.output<z.ZodMiniObject<Keys>>, context: PoolContext): PoolNode[];
  create(context: ProviderContext): Promise<Provider>;
}
