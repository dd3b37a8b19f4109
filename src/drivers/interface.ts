import type * as z from 'zod/mini';
import type { HookContext, Hooks } from '../../lib/groups.js';
import type { ProcessState } from '../planner/observed.ts';

export interface Launch {
  /** The server must stay in the foreground. No shell reads these. */
  argv: string[];
  env?: Record<string, string>;
}

/** The member's server, which the agent supervises and whose output it logs. */
export interface Server {
  readonly state: ProcessState;
  /** Stops the server if it runs, and asks the driver's `launch` again. */
  restart(): Promise<void>;
  /** Its last lines. */
  output(): Promise<string[]>;
}

export interface DriverContext<Options> {
  deployment: string;
  service: string;
  self: { id: string; node: string; address: string; zone: string };
  port: number;
  /** The driver's own keys, as the plan gives them. */
  options: Options;
  /** The member's folder, and the one for its data. Both survive restarts. */
  folder: string;
  data: string;
  /** The whole environment of the member's programs. */
  env: NodeJS.ProcessEnv;
  server: Server;
}

export interface DriverHookContext extends HookContext {
  /** Becomes the member's `facts` in the view, once the hook has succeeded. */
  publish(facts: Record<string, string>): void;
}

type DriverHooks = {
  [Name in keyof Hooks]?: (context: Parameters<NonNullable<Hooks[Name]>>[0] & DriverHookContext) => Promise<void>;
};

/** What one member of a datastore needs done. It runs in the agent, and is made anew whenever that starts. */
export interface Driver extends DriverHooks {
  oneAtATime?: boolean;
  /** Asked before each start of the server. Undefined holds it back, until a hook calls `server.restart`. */
  launch(): Promise<Launch | undefined>;
  /** Throws, with the reason, unless the running server can serve. */
  probe(signal: AbortSignal): Promise<void>;
}

export interface DriverDefinition<Keys extends z.core.$ZodLooseShape = z.core.$ZodLooseShape> {
  name: string;
  /** For what the plan does not say. */
  defaults: { port: number; timeoutMs?: number; stopTimeoutMs?: number };
  /** What its services may say, besides `port`. Every key is optional, so that one fault hides no other. */
  serviceKeys: Keys;
  /** Keys that cannot change while the service has members, each with its default, which may be spelt out. */
  fixed: Record<string, string | number | null>;
  /** Its data does not survive a restart. */
  isVolatile?: boolean;
  /** Reports faults that the keys' schemas do not find, each at a path within the service. */
  check?(options: z.output<z.ZodMiniObject<Keys>>, fault: (path: string[], message: string) => void): void;
  /** Imports the driver's code, which only the agent needs. */
  create(context: DriverContext<z.output<z.ZodMiniObject<Keys>>>): Promise<Driver>;
}
