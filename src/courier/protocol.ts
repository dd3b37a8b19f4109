// A courier is the process by which a machine that accepts no connection is worked on. It calls the broker, and does
// there what sshd would. Each message has a note in a header, and its bytes as the body.

export const COURIER_FORMAT = 1;

/** In the courier's folder. */
export const SETTINGS = 'courier.json';

export const BEAT_MS = 1000;
/** How long either side of a session waits for the broker to come back. */
export const OUTAGE_MS = 45_000;
/** RabbitMQ 4 refuses a message past 16 MB. */
export const LARGEST_BODY_BYTES = 1024 * 1024;

export interface Login {
  host: string;
  port: number;
  vhost: string;
  isSecure: boolean;
  ca?: string;
  user: string;
  password: string;
}

export interface Owner {
  deployment: string;
  deploymentId: string;
  node: string;
  nodeId: string;
}

/** Names a node's user and exchange. No name of a plan has a "~", so the owner can be read from it. */
export const nameOf = ({ deployment, deploymentId, node, nodeId }: Owner): string =>
  ['muster', deployment, deploymentId, node, nodeId].join('~');

export function ownerOf(name: string): Owner | undefined {
  const [mark, deployment = '', deploymentId = '', node = '', nodeId] = name.split('~');
  return mark === 'muster' && nodeId ? { deployment, deploymentId, node, nodeId } : undefined;
}

/** Each is also its routing key. Tasks wait in the first, and nothing in the second waits for a task. */
export const QUEUES = ['tasks', 'service'] as const;

export const queueOf = (name: string, queue: (typeof QUEUES)[number]): string => `${name}~${queue}`;

/** Names the one-time user, and the queue from which that takes the installer. */
export const ticketOf = (name: string): string => `${name}~ticket`;

export type PipeEnd =
  | { kind: 'relay'; command: string[] }
  | { kind: 'dial'; socket: string }
  | { kind: 'forward'; endpoint: string }
  | { kind: 'upload'; path: string };

export type PipeNote = { type: 'data' | 'taken' | 'end' } | { type: 'closed'; error?: string };

/** A long one comes in parts. `heard` are earlier tasks whose results need be kept no longer. */
export interface Task {
  type: 'script' | 'job';
  id: number;
  part: number;
  parts: number;
  heard: number[];
}

/** To the courier. `open` is also the ping. `resume`: the sender has lost the broker, and is back. */
export type Call = { session: string } & (
  | Task
  | { type: 'open' | 'resume' | 'close' | 'retire' }
  | { type: 'cancel'; id: number }
  | { type: 'pipe'; id: number; to: PipeEnd }
  | (PipeNote & { id: number })
);

export interface Greeting {
  format: number;
  /** Digests of its code, and of its settings. */
  version: string;
  settings: string;
  folder: string;
  /** The Node that it runs on. */
  node: string;
}

export type Result = { type: 'result'; id: number; code?: number; error?: string };

/** From the courier, with the session as the routing key. `reset`: it has lost the broker, and with that its pipes. */
export type Answer =
  | ({ type: 'opened' } & Greeting)
  | { type: 'beat' | 'reset' | 'lost' | 'retired' }
  | Result
  | (PipeNote & { id: number });

export function inParts(bytes: Buffer): Buffer[] {
  const count = Math.max(1, Math.ceil(bytes.length / LARGEST_BODY_BYTES));
  return Array.from({ length: count }, (_, n) => bytes.subarray(n * LARGEST_BODY_BYTES, (n + 1) * LARGEST_BODY_BYTES));
}
