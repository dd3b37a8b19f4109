// The public types of peer groups. docs/groups.md explains the protocol.

export type MemberState =
  | 'waiting to join'
  | 'joining'
  | 'joining, acknowledged change'
  | 'joining, config changed'
  | 'normal'
  | 'normal, acknowledged change'
  | 'normal, config changed'
  | 'waiting to leave'
  | 'leaving'
  | 'leaving, acknowledged change'
  | 'leaving, config changed'
  | 'finished'
  | 'error';

export type GroupState =
  | 'empty'
  | 'stable'
  | 'stable with errors'
  | 'join pending'
  | 'started joining'
  | 'joining, config changing'
  | 'joining, resyncing'
  | 'leave pending'
  | 'started leaving'
  | 'leaving, config changing'
  | 'leaving, resyncing'
  | 'finished leaving'
  | 'invalid cluster state'
  /** Of a replica set that has no leader. */
  | 'electing';

export interface GroupMember {
  id: string;
  node: string;
  address: string;
  site?: string;
  state: MemberState;
  heartbeat: 'alive' | 'unreachable';
  /** In a replica set. */
  leader?: boolean;
  /** What its driver has published, such as Cassandra's host id. */
  facts?: Record<string, string>;
}

/** A member that the group is waiting for. */
export interface Holdup {
  id: string;
  node: string;
  /** As a plan spells it. Null if the member is only to acknowledge or begin a change. */
  hook: string | null;
  /** The member has said that the hook is slow or failing. If not, `since` is when the change began. */
  reported: boolean;
  since: string;
  heartbeat: GroupMember['heartbeat'];
  /** How many tries of the hook have failed, and why the last one did. */
  failures: number;
  error: string | null;
  /** The last lines that the hook printed. */
  output: string[];
}

export interface GroupView {
  state: GroupState;
  /** The id of the latest change. */
  change: string | null;
  /** In the order of their nodes' names. */
  members: GroupMember[];
  /** The ids of the members that own data before the change and after it. With none under way they are the same. */
  layout: { before: string[]; after: string[] };
  /** Those that have asked to join, and wait for an earlier change to end. */
  queued: GroupMember[];
  holdups: Holdup[];
}

/** The member, or watcher, for which a hook runs. */
export interface Self {
  id: string;
  node: string;
  address: string;
  managementAddress: string;
  site?: string;
  remoteSite?: string;
  remoteSeeds: string[];
  /** The network namespace in which the service runs. */
  namespace?: string;
  clusterKey: string;
}

export interface HookContext {
  view: GroupView;
  self: Self;
  /** Stays the same when a hook is run again. */
  change: string;
  /** Aborts at the timeout, when the change is reverted, when any member is marked failed, and when this one stops. */
  signal: AbortSignal;
  /** The last lines are shown to whoever waits for the hook. */
  log(line: string): void;
}

/** A hook succeeds by returning, and is tried again if it throws. Any hook may be run more than once. */
export interface Hooks {
  /** Each time that the member starts, before any other. */
  startup?(context: HookContext): unknown;
  /** Take up the new layout, and keep serving the old one. */
  changing?(context: HookContext): unknown;
  /** In place of `changing`, on a newcomer. */
  joining?(context: HookContext): unknown;
  /** Every member has the new layout: move data. */
  configReady?(context: HookContext): unknown;
  /** The layout has settled. */
  stable?(context: HookContext): unknown;
  /** On a leaver, once all data has moved. */
  leaving?(context: HookContext): unknown;
  /** On one survivor, in place of the `leaving` of a member that failed. */
  cleanup?(context: HookContext & { failed: GroupMember }): unknown;
  /** On a member that finds that it was marked failed: stop serving. */
  fenced?(context: HookContext): unknown;
}

/** The default export of a plugin file. A plan reads only its hooks and `oneAtATime`. */
export interface Plugin extends Hooks {
  /** Members take turns at `joining`, and at `leaving`. */
  oneAtATime?: boolean;
  /** The group's name. Default: the file's name, without its extension. */
  group?: string;
  /** It is told of changes and is never a member. `remote` watches the group of the remote site. */
  watch?: boolean | 'remote';
  /** There is one group for all sites, and not one for each. */
  spansSites?: boolean;
  /** The files that it writes. A later plugin that claims one of them is skipped. */
  files?: string[];
}

/** Where a group without a plan is kept. */
export interface GroupOptions {
  /** The path of a SQLite file, or an etcd URL. */
  store: string;
  clusterKey: string;
  /** Default `local`. */
  site?: string;
  group: string;
}

export interface PeerOptions extends Omit<GroupOptions, 'group'> {
  plugin: Plugin;
  /** Default: the plugin's. */
  group?: string;
  /** It stays the same across restarts. Once it has left or failed, it cannot be used again. */
  id: string;
  /** Where the service listens. */
  address: string;
  /** Default: the id. */
  node?: string;
  /** Default: the address. */
  managementAddress?: string;
  remoteSite?: string;
  remoteSeeds?: string[];
  namespace?: string;
  /** A change begins once nobody has asked to join or leave for this long. Default 1000. */
  batchMs?: number;
  /** For one try of a hook. Default 300,000. */
  timeoutMs?: number;
  onLog?(level: 'error' | 'warn' | 'info' | 'debug', message: string): void;
}

/** A member of a group, or a watcher, that runs in this process. */
export declare class Peer {
  constructor(options: PeerOptions);
  /** Joins, or resumes where this id left off. Resolves once `stable` has run. */
  join(): Promise<void>;
  /** Resolves once the member has left. The last member is refused, unless it accepts the loss. */
  leave(options?: { acceptDataLoss?: boolean }): Promise<void>;
  /** Stops taking part, and stays a member. */
  stop(): Promise<void>;
  /** Resolves after `leave` or `stop`. Rejects if the member cannot go on, as when it was marked failed. */
  readonly ended: Promise<void>;
}

export interface MarkFailedOptions {
  /** Groups whose last member may be marked. */
  acceptDataLoss?: string[];
  /** Asked if the member's heartbeat is alive. Without it, the call itself is the consent. */
  confirm?(member: { id: string; node: string }): boolean | Promise<boolean>;
  /** How long to wait for its removal while nothing moves. Default: the service's timeout, or 300,000. */
  timeoutMs?: number;
  /** Told what the removal is waiting for. */
  onProgress?(message: string): void;
  signal?: AbortSignal;
}

export interface Group {
  members(): Promise<GroupView>;
  /** Takes an id, a node or an address. Resolves once the member has been removed, or another plainly holds that up. */
  markFailed(member: string, options?: MarkFailedOptions): Promise<GroupView>;
  /** Records members that already form a cluster as `normal`, in a group that has none. */
  adopt(members: { id: string; address: string; node?: string }[]): Promise<GroupView>;
}

/** A handle on a group without a plan. It holds nothing open between calls. */
export declare function group(options: GroupOptions): Group;
