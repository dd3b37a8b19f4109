import { spawn } from 'node:child_process';
import { once } from 'node:events';

export const SYSTEM_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

/** Runs a program to its end. `code` is null if a signal ended it. */
export async function run([program, ...args], options = {}) {
  const child = spawn(program, args, { ...options, stdio: ['ignore', 'pipe', 'pipe'] });
  const output = { stdout: '', stderr: '' };
  for (const stream of ['stdout', 'stderr']) {
    child[stream].setEncoding('utf8').on('data', (text) => {
      output[stream] += text;
    });
  }
  const [code] = await once(child, 'close');
  return { code, ...output };
}

/** Runs a system tool, free of the caller's environment, and returns what it printed. */
export async function tool(argv, env = {}) {
  const { code, stdout, stderr } = await run(argv, { env: { PATH: SYSTEM_PATH, ...env } });
  if (code !== 0) throw new Error(`exit ${code} from: ${argv.at(-1)}\n${stderr}`, { cause: { argv } });
  return stdout;
}
