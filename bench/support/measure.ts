import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const TIMEOUT_MS = 600_000;
const SHOWN_OUTPUT_LENGTH = 4000;

/**
 * Runs a benchmark's contenders in turn, round by round, so that a change in the machine's load falls on all alike.
 * Returns each contender's times in milliseconds, and its other figures, by their names.
 *
 * A benchmark is `{ title, rounds, contenders, ratios, setUp?, tearDown? }`, and a contender is `{ name, tool, run }`.
 * `run` gets `{ folder, isWarmUp, execute, fixture }` and returns the time that counts: `folder` is fresh,
 * `execute(argv)` times a whole process in it, and `fixture` is what `setUp` returned.
 * A contender with `figures` returns a map from their names, and its own if it is timed too, to their values.
 */
export async function measure(benchmark, tools) {
  const contenders = benchmark.contenders.filter(({ tool }) => tools.includes(tool));
  const results = new Map();
  if (contenders.length === 0) return results;

  const fixture = await benchmark.setUp?.();
  try {
    for (const contender of contenders) await runOnce(contender, { fixture, isWarmUp: true });
    for (let round = 0; round < benchmark.rounds; round += 1) {
      for (const contender of contenders) {
        const result = await runOnce(contender, { fixture, isWarmUp: false });
        for (const [name, value] of Object.entries(contender.figures ? result : { [contender.name]: result })) {
          results.set(name, [...(results.get(name) ?? []), value]);
        }
      }
    }
  } finally {
    await benchmark.tearDown?.(fixture);
  }
  return results;
}

async function runOnce(contender, context) {
  const folder = mkdtempSync(join(tmpdir(), 'bench-'));
  try {
    return await contender.run({ ...context, folder, execute: (argv, options) => timeProcess(folder, argv, options) });
  } catch (cause) {
    throw new Error(`${contender.name} failed`, { cause });
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** Output goes to a file, since a pipe would have this process compete for the CPU to read it. */
async function timeProcess(folder, [program, ...args], { env, discardStdout = false } = {}) {
  const logPath = join(folder, 'output.log');
  const log = openSync(logPath, 'w');
  const options = {
    cwd: folder,
    env: { ...process.env, ...env },
    stdio: ['ignore', discardStdout ? 'ignore' : log, log],
    timeout: TIMEOUT_MS,
  };
  const startMs = performance.now();
  const [code, signal] = await once(spawn(program, args, options), 'exit').finally(() => closeSync(log));
  const elapsedMs = performance.now() - startMs;
  if (code !== 0) {
    const output = readFileSync(logPath, 'utf8').slice(-SHOWN_OUTPUT_LENGTH);
    throw new Error(`${signal ?? `exit ${code}`} from: ${[program, ...args].join(' ')}\n${output}`);
  }
  return elapsedMs;
}
