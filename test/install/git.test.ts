import { test } from 'vitest';
import { ROOT } from '../support/folders.ts';
import { expectInstallToWork } from '../support/install.ts';

test('what is committed installs from a git URL, and works', () => expectInstallToWork(() => `git+file://${ROOT}`));
