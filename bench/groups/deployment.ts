import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { TOOLS } from '../support/tools.ts';

const HOOKS = ['startup', 'changing', 'joining', 'config_ready', 'stable', 'leaving'];

/** Four local nodes whose agents are running. `--var role=ring` makes the fourth a member too. */
const PLAN = `
name: bench
state: ./state
vars: { role: spare }
pools:
  three: { provider: local, count: 3, roles: [ring, any] }
  fourth: { provider: local, roles: ["\${vars.role}", any] }
services:
  idle: { role: any, run: sleep 100000, ready: "true" }
  ring: { role: ring, hooks: { ${HOOKS.map((hook) => `${hook}: "true"`).join(', ')} } }
`;

/** Applies the plan in a folder, gives `use` a way to run the command there, and destroys it again. */
export async function withGroup(folder, use) {
  writeFileSync(join(folder, 'muster.yaml'), PLAN);
  const env = { XDG_STATE_HOME: folder };
  const muster = (...words) => execFileSync(TOOLS.muster, words, { cwd: folder, env: { ...process.env, ...env } });
  try {
    muster('apply', '--yes');
    return await use({ env, json: (...words) => JSON.parse(muster(...words, '--json')) });
  } finally {
    muster('destroy', '--yes');
  }
}
