import type * as z from 'zod/mini';
import type { Host } from '../host/interface.ts';
import type { NodeSpec } from '../plan/model.ts';
import type { NodeRecord } from '../planner/records.ts';

type Path = readonly (string | number)[];

export interface LaunchContext {
  signal: AbortSignal;
  /** Records what it takes to find the machine again. Call it before changing anything. */
  remember(handle: NodeRecord['handle']): Promise<void>;
  /** The deployment's other nodes. */
  nodes: Iterable<NodeRecord>;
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
  close(): Promise<void>;
}

export interface ProviderContext {
  deployment: { id: string; name: string };
  /** The deployment's private folder on this machine. */
  folder: string;
}

export interface PoolContext {
  pool: string;
  /** The plan's folder. */
  folder: string;
  /** Whether the pool has a key, even one that was left out of its settings as faulty. */
  isGiven(key: string): boolean;
  /** Reports a fault at a path within the pool. */
  fault(path: Path, message: string): void;
}

/** A node, and the path within its pool that names it. */
export type PoolNode = Omit<NodeSpec, 'roles' | 'provider'> & { path: Path };

export interface ProviderDefinition<Keys extends z.core.$ZodLooseShape = z.core.$ZodLooseShape> {
  name: string;
  /** What its pools may say. Every key is optional, so that one fault hides no other. */
  poolKeys: Keys;
  nodes(pool: z.output<z.ZodMiniObject<Keys>>, context: PoolContext): PoolNode[];
  create(context: ProviderContext): Promise<Provider>;
}
