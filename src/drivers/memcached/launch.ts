import { accessSync, constants, statSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { MusterError } from '../../base/errors.ts';
import { resolvePath } from '../../base/paths.ts';
import type { DriverContext, Launch } from '../interface.ts';
import type { Options } from './index.ts';

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

function findServer({ options, env, folder, self }: DriverContext<Options>): string {
  const folders = options.bin_dir ? [options.bin_dir] : (env.PATH ?? '').split(delimiter);
  const path = folders.map((each) => join(resolvePath(folder, each), 'memcached')).find(isProgram);
  if (path) return path;
  throw new MusterError(
    'failed',
    `there is no program "memcached" ${options.bin_dir ? `in ${options.bin_dir}` : 'on the PATH'} of ${self.node}`,
    'Install the package "memcached", or set bin_dir to the folder that holds it.',
  );
}

function toArguments([name, value]: [string, string]): string[] {
  if (value === 'false') return [];
  return [value === 'true' ? `--${name}` : `--${name}=${value}`];
}

export function launchOf(context: DriverContext<Options>): Launch {
  const { self, port, options } = context;
  return {
    argv: [
      findServer(context),
      `--listen=${self.address}`,
      `--port=${port}`,
      '--udp-port=0',
      // memcached refuses to run as root without this, and ignores it under any other user.
      `--user=${options.user ?? 'nobody'}`,
      `--memory-limit=${options.memory ?? 64}`,
      ...Object.entries(options.settings ?? {}).flatMap(toArguments),
    ],
  };
}
