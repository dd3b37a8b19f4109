import { readdirSync, readFileSync, readlinkSync } from 'node:fs';

/** Names one process for good: a pid alone is reused. */
export interface ProcessIdentity {
  pid: number;
  startTicks: string;
  /** The boot and pid namespace in which the pid has meaning. */
  scope: string;
}

let scope: string | undefined;

export function processScope(): string {
  scope ??= `${readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()} ${readlinkSync('/proc/self/ns/pid')}`;
  return scope;
}

function read(pid: number, name: string): string | undefined {
  try {
    return readFileSync(`/proc/${pid}/${name}`, 'utf8');
  } catch {
    return undefined;
  }
}

/** A process that has exited but is not yet reaped does not count. */
function statOf(pid: number): { group: number; startTicks: string } | undefined {
  const stat = read(pid, 'stat');
  if (!stat) return undefined;
  // The command's name, in parentheses, may itself hold spaces and parentheses.
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  const hasExited = fields[0] === 'Z' && Number(fields[17]) <= 1; // A zombie with threads still has its sockets.
  return hasExited ? undefined : { group: Number(fields[2]), startTicks: fields[19] ?? '' };
}

export function identify(pid: number): ProcessIdentity | undefined {
  const stat = statOf(pid);
  return stat && { pid, startTicks: stat.startTicks, scope: processScope() };
}

export const isAlive = ({ pid, startTicks, scope }: ProcessIdentity): boolean =>
  scope === processScope() && statOf(pid)?.startTicks === startTicks;

/** A process's group, and its descendants that have left the group but still have the tag in their environment. */
export function familyOf(leader: ProcessIdentity, tag: string): number[] {
  // A pid is not reused while a group has it. So if another process has it now, the group is long gone.
  const isGroupOurs = leader.scope === processScope() && (!statOf(leader.pid) || isAlive(leader));
  const belongs = (pid: number) =>
    (isGroupOurs && statOf(pid)?.group === leader.pid) || read(pid, 'environ')?.includes(tag);
  return readdirSync('/proc')
    .map(Number)
    .filter((pid) => pid > 0 && belongs(pid));
}

export function signalAll(pids: number[], signal: NodeJS.Signals): void {
  for (const pid of pids) {
    try {
      process.kill(pid, signal);
    } catch {
      // It has ended.
    }
  }
}
