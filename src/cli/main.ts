import { CommanderError } from 'commander';
import { createProgram, type LoadVerbs } from './program.ts';

/** Runs the command line, and sets the exit code. */
export async function main(argv: string[], loadVerbs: LoadVerbs): Promise<void> {
  // A reader that has had enough, such as head, must not stop a run halfway.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
  try {
    await createProgram(loadVerbs).parseAsync(argv, { from: 'user' });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    process.exitCode = error.exitCode;
    if (error.exitCode !== 0 && argv.includes('--json'))
      loadVerbs().printErrorEvent('invalid', error.message.replace(/^error: /, ''));
  }
}
