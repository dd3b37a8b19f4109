import { join } from 'node:path';
import { expect } from 'vitest';
import { scratchFolder } from './folders.ts';
import { project, start } from './project.ts';

/** Installs the package globally, from what `sourceIn(folder)` names. Then init and apply have to work in an empty folder. */
export async function expectInstallToWork(sourceIn) {
  const prefix = scratchFolder();
  // Where SQLite has to be compiled, optimising it would take most of the time.
  const shop = project(
    {},
    {
      env: {
        PATH: `${prefix}/bin:${process.env.PATH}`,
        XDG_CACHE_HOME: join(prefix, 'cache'),
        JOBS: 'max',
        CFLAGS: '-O0',
      },
    },
  );
  const run = async (...words) => {
    const { code, stdout, stderr } = await start(words, { cwd: shop.folder, env: shop.env }).ended;
    expect(code, stdout + stderr).toBe(0);
    return stdout;
  };
  await run('npm', 'install', '--global', '--prefix', prefix, sourceIn(prefix));
  expect(await run('sh', '-c', 'readlink -f "$(command -v muster)"')).toBe(
    `${prefix}/lib/node_modules/muster/bin/muster\n`,
  );
  await run('sh', '-c', 'muster init && muster apply --yes');
  const [address] = JSON.parse(await run('muster', 'outputs', '--json')).web.addresses;
  expect(await (await fetch(`http://${address}:8080/`)).text()).toBe('Hello from app-1\n');
  await run('muster', 'destroy', '--yes');
  expect(shop.processes()).toEqual([]);
}
