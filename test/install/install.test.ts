import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT, scratchFolder } from '../support/folders.ts';
import { project, start } from '../support/project.ts';

const SOURCES = {
  'a packed tarball'(folder) {
    const name = execFileSync('npm', ['pack', '--silent', '--pack-destination', folder], {
      cwd: ROOT,
      encoding: 'utf8',
    });
    return join(folder, name.trim());
  },
  // This installs what is committed.
  'a git URL': () => `git+file://${ROOT}`,
};

test.each(Object.keys(SOURCES))(
  'installed globally from %s, init and apply work in an empty folder',
  async (source) => {
    const prefix = scratchFolder();
    const shop = project(
      {},
      { env: { PATH: `${prefix}/bin:${process.env.PATH}`, XDG_CACHE_HOME: join(prefix, 'cache'), JOBS: 'max' } },
    );
    const run = async (...words) => {
      const { code, stdout, stderr } = await start(words, { cwd: shop.folder, env: shop.env }).ended;
      expect(code, stdout + stderr).toBe(0);
      return stdout;
    };
    await run('npm', 'install', '--global', '--prefix', prefix, SOURCES[source](prefix));
    expect(await run('sh', '-c', 'readlink -f "$(command -v muster)"')).toBe(
      `${prefix}/lib/node_modules/muster/bin/muster\n`,
    );
    await run('sh', '-c', 'muster init && muster apply --yes');
    const [address] = JSON.parse(await run('muster', 'outputs', '--json')).web.addresses;
    expect(await (await fetch(`http://${address}:8080/`)).text()).toBe('Hello from app-1\n');
    await run('muster', 'destroy', '--yes');
    expect(shop.processes()).toEqual([]);
  },
);
