import { spawn } from 'node:child_process';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { MusterError } from '../../base/errors.ts';
import { until } from '../until.ts';
import { type Context, configText, type Directive } from './config.ts';
import { briefly, Connection, type Login } from './connection.ts';

const TRIAL_TIMEOUT_MS = 20_000;
const QUOTED_LINES = 3;
/** Redis 7.0 logs the steps of a normal start as warnings. */
const BESIDE_THE_POINT =
  /^\*\*\* FATAL|^Reading the conf|^\d+:\w [\w :.]+ (\*|# (warning|oO0Oo|Redis version|Server init|Configuration loaded))/i;

interface Trial {
  directives: Directive[];
  /** A server may listen, and then fail. Only one that has let a user in has started. */
  login: Login;
}

function complaintOf(output: string): string {
  const lines = output
    .split('\n')
    .filter((line) => line.trim() && !BESIDE_THE_POINT.test(line))
    .map((line) => line.replace(/^>>> |^\d+:\w .*? # /, '').replace(/"#[\da-f]{64}" /, ''));
  return lines.slice(-QUOTED_LINES).join(': ');
}

/**
 * The server has no way to check a file but to start with it. So this starts one that has no port and no data,
 * asks it, and ends it. It throws a `MusterError` with the server's complaint if that does not start.
 */
export async function withTrial<T>(
  context: Context,
  program: string,
  { directives, login }: Trial,
  signal: AbortSignal,
  ask: (trial: Connection, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  // A socket's path has to be short, which the member's folder may not be.
  const folder = await mkdtemp(join(tmpdir(), 'muster-valkey-'));
  const [file, path] = [join(folder, 'trial.conf'), join(folder, 'socket')];
  await writeFile(file, configText([...directives, ['port', 0], ['unixsocket', path], ['dir', folder]]));
  // With the member's tag, it would be ended along with a server that is crashing.
  const env = { ...context.env, MUSTER_TAGS: '' };
  const child = spawn(program, [file], { cwd: context.folder, env, stdio: ['ignore', 'pipe', 'pipe'] });
  let [output, hasEnded] = ['', false];
  const note = (text: unknown) => {
    output += text;
  };
  child.on('error', note);
  for (const stream of [child.stdout, child.stderr]) stream.on('data', note);
  child.on('close', () => {
    hasEnded = true;
  });
  try {
    return await briefly(TRIAL_TIMEOUT_MS, signal, async (inTime) => {
      const open = async () => {
        if (!hasEnded) return Connection.open({ path }, login, inTime);
        const what = `${basename(program)} on ${context.self.node} does not start with this plan`;
        throw new MusterError('failed', `${what}: ${complaintOf(output)}`);
      };
      const trial = await until(open, inTime, 10);
      return ask(trial, inTime).finally(() => trial.close());
    });
  } finally {
    child.kill('SIGKILL');
    await rm(folder, { recursive: true, force: true, maxRetries: 3 });
  }
}
