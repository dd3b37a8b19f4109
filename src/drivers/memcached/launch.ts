import type { DriverContext, Launch } from '../interface.ts';
import { findProgram } from '../server-program.ts';
import type { Options } from './index.ts';

function toArguments([name, value]: [string, string]): string[] {
  if (value === 'false') return [];
  return [value === 'true' ? `--${name}` : `--${name}=${value}`];
}

export function launchOf(context: DriverContext<Options>): Launch {
  const { self, port, options } = context;
  return {
    argv: [
      findProgram(context, ['memcached'], 'memcached'),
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
