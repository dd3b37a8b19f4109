import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { test } from 'vitest';
import { ROOT } from '../support/folders.ts';
import { expectInstallToWork } from '../support/install.ts';

function pack(folder) {
  const name = execFileSync('npm', ['pack', '--silent', '--pack-destination', folder], { cwd: ROOT, encoding: 'utf8' });
  return join(folder, name.trim());
}

test('a packed tarball installs, and works', () => expectInstallToWork(pack));
