// A host key is checked against the user's own files at first contact, and from then on against a pin alone.
// Muster never writes to those files: an entry there would outlive the machine, and bar its replacement.

import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { codeOf, MusterError } from '../base/errors.ts';
import { resolvePath } from '../base/paths.ts';

const run = promisify(execFile);

/** What the user's SSH configuration says about a host. */
export interface HostSettings {
  hostname: string;
  /** The names under which known_hosts may list it. */
  knownAs: string[];
  userFiles: string[];
  globalFiles: string[];
  isStrict: boolean;
}

export async function settingsOf(sshArguments: string[]): Promise<HostSettings> {
  const { stdout } = await run('ssh', ['-G', ...sshArguments]).catch((error: { stderr: string }) => {
    if (codeOf(error) === 'ENOENT') throw new MusterError('failed', 'there is no ssh on the PATH', 'Install OpenSSH.');
    throw new MusterError('failed', `ssh: ${error.stderr.trim()}`);
  });
  const get = (key: string) => new RegExp(`^${key} (.*)$`, 'm').exec(stdout)?.[1];
  // ssh prints these unquoted, so only a space before the start of a path can be taken for a separator.
  const files = (key: string) => (get(key) ?? 'none').split(/ (?=[/~.])/).filter((file) => file !== 'none');
  const [hostname = '', port, alias] = [get('hostname'), get('port'), get('hostkeyalias')];
  return {
    hostname,
    knownAs: alias ? [alias] : [...(port === '22' ? [] : [`[${hostname}]:${port}`]), hostname],
    userFiles: files('userknownhostsfile'),
    globalFiles: files('globalknownhostsfile'),
    isStrict: get('stricthostkeychecking') === 'true',
  };
}

/** Options that check a host by the user's files, and have ssh write a key that is not in them to `file`. */
export const firstContactOptions = (settings: HostSettings, file: string, mayAccept: boolean): string[] => [
  `StrictHostKeyChecking=${mayAccept && !settings.isStrict ? 'accept-new' : 'yes'}`,
  `UserKnownHostsFile=${[file, ...settings.userFiles].map((path) => JSON.stringify(path)).join(' ')}`,
];

export const pinnedOptions = (file: string): string[] => [
  'StrictHostKeyChecking=yes',
  `UserKnownHostsFile=${JSON.stringify(file)}`,
  'GlobalKnownHostsFile=/dev/null',
  'VerifyHostKeyDNS=no',
];

/** The known_hosts lines that let a first contact through. Empty if it was vouched for in another way, such as DNS. */
export async function pinOf(settings: HostSettings, file: string): Promise<string> {
  if (existsSync(file)) return forAnyName(readFileSync(file, 'utf8'));
  const files = [...settings.userFiles, ...settings.globalFiles]
    .map((path) => resolvePath('.', path))
    .filter(existsSync);
  for (const name of settings.knownAs) {
    const lookUp = (path: string) => run('ssh-keygen', ['-F', name, '-f', path]).catch(() => ({ stdout: '' }));
    const pin = forAnyName((await Promise.all(files.map(lookUp))).map(({ stdout }) => stdout).join('\n'));
    if (pin) return pin;
  }
  return '';
}

/** A pin belongs to a machine, at whatever address it answers. */
function forAnyName(knownHosts: string): string {
  const entries = knownHosts.matchAll(/^(@\S+[ \t]+)?[^#@\s]\S*[ \t]+(\S+[ \t]+\S+)/gm);
  return [...entries].map(([, marker = '', key]) => `${marker}* ${key}\n`).join('');
}
