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

/** A process that has exited but is not yet reaped does not count. */
function statOf(pid: number | string): { group: number; startTicks: string } | undefined {
  let stat: string;
  try {
    stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
  } catch {
    return undefined;
  }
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

/** Signals the group that a process leads or led. False if there is none. */
export function signalGroup(leader: ProcessIdentity, signal: NodeJS.Signals | 0): boolean {
  // A pid is not reused while a group has it. So if another process has it now, the group is long gone.
  if (leader.scope !== processScope() || (statOf(leader.pid) && !isAlive(leader))) return false;
  try {
    return process.kill(-leader.pid, signal);
  } catch {
    return false;
  }
}

export function isGroupAlive(leader: ProcessIdentity): boolean {
  if (isAlive(leader)) return true;
  return signalGroup(leader, 0) && readdirSync('/proc').some((pid) => statOf(pid)?.group === leader.pid);
}
