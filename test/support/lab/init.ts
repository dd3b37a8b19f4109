import { spawn } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { SYSTEM_PATH } from './command.ts';
import { until } from './wait.ts';

export const script = (name) => fileURLToPath(new URL(name, import.meta.url));

/**
 * Launches a command that becomes PID 1 of a new namespace, and prints its pid once it is set up.
 * It is lent our /proc as descriptor 3, where it can read the pid by which we know it.
 */
export async function startInit(name, [program, ...args], env) {
  const ourProc = openSync('/proc', 'r');
  // Detached, so that a Ctrl-C meant for the tests cannot cut its cleanup short.
  const launcher = spawn(program, args, {
    env: { PATH: SYSTEM_PATH, ...env },
    stdio: ['pipe', 'pipe', 'pipe', ourProc],
    detached: true,
  });
  closeSync(ourProc);

  let printed = '';
  let complaints = '';
  let running = true;
  launcher.stdout.on('data', (text) => {
    printed += text;
  });
  launcher.stderr.on('data', (text) => {
    complaints += text;
  });
  launcher.on('error', (error) => {
    complaints += error.message;
  });
  launcher.on('close', () => {
    running = false;
  });

  const whileRunning = (awaited, condition) =>
    until(`${name} ${awaited}`, () => {
      if (!running) throw new Error(`${name} exited while waiting for it ${awaited}\n${complaints}`);
      return condition();
    });

  try {
    await whileRunning('to start', () => printed.includes('\n'));
  } catch (error) {
    launcher.stdin.destroy();
    throw error;
  }
  return {
    pid: Number.parseInt(printed, 10),
    isRunning: () => running,
    until: whileRunning,
    closeStdin: () => launcher.stdin.destroy(),
    exited: () => until(`${name} to exit`, () => !running),
  };
}
