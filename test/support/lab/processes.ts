import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { until } from './wait.ts';

/** Maps over the processes in a /proc, leaving out those that vanish meanwhile or are closed to us. */
function scan(proc, inspect) {
  return readdirSync(proc)
    .filter((entry) => /^\d+$/.test(entry))
    .flatMap((pid) => {
      try {
        return inspect(Number(pid), `${proc}/${pid}`) ?? [];
      } catch (error) {
        if (['ENOENT', 'ESRCH', 'EACCES'].includes(error.code)) return [];
        throw error;
      }
    });
}

function stateOf(folder) {
  const stat = readFileSync(`${folder}/stat`, 'utf8');
  return stat[stat.lastIndexOf(')') + 2];
}

/** The live processes under an init, numbered as they see themselves. */
export function listProcesses(initPid) {
  return scan(`/proc/${initPid}/root/proc`, (pid, folder) => {
    const command = readFileSync(`${folder}/cmdline`, 'utf8').replaceAll('\0', ' ').trim();
    return 'ZX'.includes(stateOf(folder)) ? undefined : { pid, command };
  });
}

/** Signals every process in an init's pid namespace, and returns the states in which it found them. */
function signalAll(initPid, signal) {
  const namespace = readlinkSync(`/proc/${initPid}/ns/pid`);
  return scan('/proc', (pid, folder) => {
    if (readlinkSync(`${folder}/ns/pid`) !== namespace) return undefined;
    const state = stateOf(folder);
    process.kill(pid, signal);
    return state;
  });
}

/** Repeats until a pass finds nothing that could run, since a process may fork before its signal arrives. */
export function pauseAll(initPid) {
  return until('all processes to stop', () => !signalAll(initPid, 'SIGSTOP').some((state) => 'RS'.includes(state)));
}

/** Repeats, since a parent such as sudo stops itself on learning that its child was stopped. */
export function resumeAll(initPid) {
  return until('all processes to continue', () => !signalAll(initPid, 'SIGCONT').includes('T'));
}
