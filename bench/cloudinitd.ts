import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { under } from './support/report.ts';
import { TOOLS } from './support/tools.ts';

const LEVELS = [1, 2, 3];
const SERVICES = [...'abcd'];

function writePlan(folder) {
  const write = (name, lines) => writeFileSync(join(folder, name), `${lines.join('\n')}\n`, { mode: 0o755 });
  const defaults = ['[defaults]', 'local_exe: true', 'bootpgm: noop.sh', 'readypgm: noop.sh'];
  write('top.conf', [...defaults, '[runlevels]', ...LEVELS.map((level) => `level${level}: level${level}.conf`)]);
  for (const level of LEVELS)
    write(
      `level${level}.conf`,
      SERVICES.flatMap((name) => [`[svc-${name}${level}]`, 'hostname: localhost']),
    );
  write('noop.sh', ['#!/bin/sh']);
}

/** The least that any Node program could do: it starts the same programs in the same order. */
const FLOOR = `const { execFile } = require('node:child_process');
const run = () => new Promise((resolve) => execFile('./noop.sh', resolve));
(async () => {
  for (const level of [${LEVELS}]) await Promise.all(Array.from({ length: ${SERVICES.length} }, () => run().then(run)));
})();`;

const contender = (name, tool, argv, targetMs) => ({
  name,
  tool,
  targetMs,
  run({ folder, execute }) {
    writePlan(folder);
    return execute(argv, { env: { REMOTE_WORKING_DIR_ENV: join(folder, 'stage'), XDG_STATE_HOME: folder } });
  },
});

const BOOT = [join(TOOLS.muster, '../cloudinitd'), 'boot', 'top.conf', '-d', 'runs', '-f', 'logs'];

export const cloudinitd = {
  title: 'cloudinitd boot of 3 levels of 4 local services, each with a boot and a ready program that do nothing',
  rounds: 15,
  contenders: [
    contender('cloudinitd', 'muster', BOOT, under(500)),
    contender('node', 'node', [TOOLS.node, '-e', FLOOR]),
  ],
  ratios: [{ of: 'cloudinitd', to: 'node' }],
};
