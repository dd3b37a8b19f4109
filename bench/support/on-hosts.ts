import assert from 'node:assert';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { TOOLS } from './tools.ts';

/** A deployment whose one pool, `pool`, is of lab hosts that run the cluster store. */
export function deploymentIn(lab, folder, { services, become } = {}) {
  async function muster(...words) {
    const { code, stdout, stderr } = await lab.run([TOOLS.muster, ...words], { cwd: folder });
    assert.equal(code, 0, stdout + stderr);
    return stdout;
  }
  function move(nodes) {
    const hosts = Object.fromEntries([...nodes].map((name) => [name, lab.host(name).target]));
    const pool = { provider: 'ssh', hosts, ssh: { config: lab.sshConfig }, become, roles: ['consensus'] };
    const plan = { name: 'bench', state: './state', pools: { pool }, services };
    writeFileSync(join(folder, 'muster.yaml'), JSON.stringify(plan));
    return muster('apply', '--yes');
  }
  return { muster, move, json: async (...words) => JSON.parse(await muster(...words, '--json')) };
}
