// What the ledger holds about a deployment. These shapes are a stored format: see LEDGER_FORMAT.

import type { AgentPhase, Json } from '../../lib/index.js';
import type { Broker, NodeSpec, Service } from '../plan/model.ts';

export interface NodeRecord {
  /** New for each incarnation. */
  id: string;
  spec: NodeSpec;
  /** `launching` and `destroying` are intents: the machine may or may not exist. */
  state: 'launching' | 'up' | 'destroying';
  /** Whatever its provider needs to find it again. `hasEnded` there says that it never will come up. */
  handle: Record<string, Json | CourierRecord>;
  address?: string;
  /** Muster's private folder on it. */
  root?: string;
  /** The last that was done to its agent, or begun. */
  agent?: { state: AgentPhase; since: string; cause?: string };
  launched: string;
}

/** An agent may be installed. */
export const hasAgent = (node: NodeRecord | undefined): boolean => (node?.agent?.state ?? 'deleted') !== 'deleted';

/** In the handle of a node that may have a user and queues in the broker. */
export interface CourierRecord {
  /** `invited` and `dismissing` are intents. */
  state: 'invited' | 'enrolled' | 'dismissing';
  password: string;
  /** The password in its install script and, once the installer is on its queue, when that expires and in how many parts it is. */
  ticket?: string;
  expiresMs?: number;
  messages?: number;
  /** A broker to which it was to move. */
  other?: Broker;
}

export const courierOf = (node: NodeRecord | undefined): CourierRecord | undefined =>
  (node?.handle.courier as CourierRecord | null | undefined) ?? undefined;

/** All that it takes to probe or remove a member without the plan. */
export interface Setup
  extends Pick<
    Service,
    | 'commands'
    | 'sheet'
    | 'driver'
    | 'peering'
    | 'needs'
    | 'datastore'
    | 'timeoutMs'
    | 'probeTimeoutMs'
    | 'stopTimeoutMs'
  > {
  env: Record<string, string>;
}

/** Digests of a member's inputs, by kind. */
export type InputDigests = Record<'env' | 'files' | 'templates' | 'commands' | 'settings', string>;

/** Digests of what each piece of work depends on. */
export type WorkDigests = Record<'boot' | 'run' | 'templates' | 'ready' | 'hooks', string>;

export interface MemberRecord {
  id: string;
  service: string;
  node: string;
  /**
   * `new`: no program has run. `joining`: it has never been ready. `terminating` can be undone by
   * booting it again; `removing` cannot.
   */
  phase: 'new' | 'joining' | 'serving' | 'terminating' | 'removing';
  setup: Setup;
  /** The inputs that are in its folder. Absent while they are being written. */
  staged?: InputDigests;
  /** The digest of each file that may be in its folder, or '' where that is not known. */
  files: [path: string, digest: string][];
  /** An entry is cleared before its work starts and set once that is seen to be done, so a crash only repeats work. */
  done: Partial<WorkDigests>;
  /** The agent restarts the process when this changes, and only then. */
  generation: number;
  /** The agent may have been given its process. */
  isSupervised: boolean;
  /** The agent may have been given its part in a peer group. */
  isAttached: boolean;
  /**
   * What data it may have, should the cluster store not say. `none`: it was made for a peer group, and has
   * never been asked to join. `group`: whatever its group gave it. `own`: it has run outside any group.
   */
  data: 'none' | 'group' | 'own';
  /** The place that it was given in its replica set. It is on record before the server first starts there. */
  seat?: { id: string; address: string; generation: number; set?: string };
  outputs: Record<string, Json>;
}

export interface OnceRecord {
  key: string;
  node: string;
  /** `started`, with no run at work on it, means that the outcome is unknown. */
  state: 'started' | 'done';
  outputs: Record<string, Json>;
}

/** A peer group that may have keys in the cluster store. */
export interface GroupRecord {
  /** It has had members, so a store that knows nothing of it has lost it. */
  isFounded: boolean;
}

/** A replica set. While this is on record, the set is never founded anew. */
export interface SetRecord {
  /** `founding` and `recovering` are intents. */
  state: 'founding' | 'recovering' | 'founded';
  /** Grows with each recovery. */
  generation: number;
  /** The id of the member with which this generation began. */
  founder: string;
  /** Its members' agents fail it over, and it has keys in the cluster store. */
  isLed?: boolean;
  isSharded?: boolean;
  /** What a recovery that is under way begins from. */
  source?: 'survivor' | 'snapshot' | 'nothing';
}

/** A right to the keys under a prefix. */
export interface Grant {
  prefix: string;
  mayWrite: boolean;
}

/** Those of a replica set. Each is made of letters and digits. */
export interface Passwords {
  admin: string;
  /** With which the members prove themselves to each other. */
  replication: string;
  users: Record<string, string>;
}

/** What one holder has been issued. Certificates are on record before they leave this process. */
export interface CredentialRecord {
  /** A server or a client is a member. A guest is a machine that runs `muster join`. */
  kind: 'server' | 'client' | 'admin' | 'guest';
  /** The replica set that honours it. */
  service: string;
  /** Who it is, for people. */
  label: string;
  /** Those that have yet to expire, the latest last. */
  certificates: { serial: string; expiresMs: number }[];
  grants?: Grant[];
  /** These are set once the holder has the latest certificate. See `Terms`. */
  terms?: string;
  renewMs?: number;
  expiresMs?: number;
  endpoints?: string[];
  /** A digest of the revocations that a server has been told of. */
  revocations?: string;
  /** An administrator's, which the ledger keeps. */
  pair?: { cert: string; key: string };
  /** In place of that, for a store that has passwords. */
  passwords?: Passwords;
  /** A guest's is to be revoked. */
  isWithdrawn?: boolean;
}

export interface Records {
  /** By name. */
  nodes: ReadonlyMap<string, NodeRecord>;
  /** By `memberKey`. */
  members: ReadonlyMap<string, MemberRecord>;
  /** These three by service. */
  once: ReadonlyMap<string, OnceRecord>;
  groups: ReadonlyMap<string, GroupRecord>;
  sets: ReadonlyMap<string, SetRecord>;
  /** By a member's id, or by the name in the certificate. */
  credentials: ReadonlyMap<string, CredentialRecord>;
  /** When each revoked certificate expires, by its serial number. */
  revocations: ReadonlyMap<string, number>;
  readonly authority: { cert: string; key: string } | undefined;
}

export const usesAgent = ({ isSupervised, isAttached }: MemberRecord): boolean => isSupervised || isAttached;

export const memberKey = (service: string, node: string): string => `${service}/${node}`;

export const memberFolder = (root: string, service: string): string => `${root}/members/${service}`;

export const dataFolder = (root: string, service: string): string => `${memberFolder(root, service)}/data`;

/** That folder, or the plan's `data_dir`. */
export const dataOf = (root: string, { service, setup }: Pick<MemberRecord, 'service' | 'setup'>): string =>
  setup.driver?.dataFolder ?? dataFolder(root, service);
