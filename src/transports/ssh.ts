import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Duplex } from 'node:stream';
import pLimit from 'p-limit';
import { within } from '../base/within.ts';
import type { Transport } from './interface.ts';
import { quoteAll } from './quote.ts';
import { Shell } from './shell.ts';
import { diagnoseSsh } from './ssh-errors.ts';
import { firstContactOptions, pinnedOptions, pinOf, settingsOf } from './ssh-host-keys.ts';
import { parseTarget } from './ssh-target.ts';

export interface SshOptions {
  target: string;
  config?: string;
  key?: string;
  jump?: string;
  become: boolean;
  /** Absent at first contact. */
  pin?: string;
}

export interface SshConnection {
  transport: Transport;
  pin: string;
  /** The host's name once the user's config is applied. */
  hostname(): Promise<string>;
}

/** Whatever the user's config says, a connection asks nothing, runs our command, and notices a dead host. */
const FIXED_OPTIONS = [
  'BatchMode=yes',
  'LogLevel=ERROR',
  'RemoteCommand=none',
  'ClearAllForwardings=yes',
  'ControlPersist=no',
  'UpdateHostKeys=no',
  'CheckHostIP=no',
  'NoHostAuthenticationForLocalhost=no',
  'ConnectTimeout=6',
  'ServerAliveInterval=5',
  'ServerAliveCountMax=3',
];

const LONGEST_LOGIN_MS = 30_000;
/** A handshake is mostly computation: too many at once would all time out together. */
const MOST_HANDSHAKES = 24;

/** Opens connections with the system's OpenSSH, which brings the user's config, agent and certificates. */
export class SshDialer {
  private readonly handshakes = pLimit(MOST_HANDSHAKES);
  private folder: string | undefined;

  open(options: SshOptions, signal?: AbortSignal): Promise<SshConnection> {
    return this.handshakes(async () => {
      signal?.throwIfAborted();
      // Not TMPDIR, which may be too long for a socket's path.
      this.folder ??= mkdtempSync('/tmp/muster-');
      const socket = join(this.folder, randomUUID());
      const keyFile = `${socket}.key`;
      const destination = destinationOf(options);
      const settings = options.pin ? undefined : await settingsOf(destination);
      if (options.pin) writeFileSync(keyFile, options.pin);
      const checks = settings
        ? firstContactOptions(settings, keyFile, options.pin === undefined)
        : pinnedOptions(keyFile);
      const transport = openShell(options, socket, checks, settings ? undefined : keyFile);
      try {
        // The first script also swallows whatever the login printed.
        await within(transport.script(':'), LONGEST_LOGIN_MS, options.target, signal);
        const pin = options.pin ?? (settings ? await pinOf(settings, keyFile) : '');
        return { transport, pin, hostname: async () => (settings ?? (await settingsOf(destination))).hostname };
      } catch (error) {
        await transport.close();
        throw error;
      }
    });
  }

  close(): void {
    if (this.folder) rmSync(this.folder, { recursive: true, force: true });
  }
}

function destinationOf({ target, config, key, jump }: SshOptions): string[] {
  const { user, host = '', port } = parseTarget(target) ?? {};
  const flags = Object.entries({ '-F': config, '-i': key, '-J': jump, '-l': user, '-p': port });
  return [...flags.flatMap(([flag, value]) => (value ? [flag, value] : [])), '--', host];
}

function openShell(options: SshOptions, socket: string, checks: string[], pinFile: string | undefined): Shell {
  // Detached: Ctrl-C is Muster's to handle, and without a terminal a bastion's ssh cannot prompt either.
  const spawnOptions = { detached: true, env: { ...process.env, SSH_ASKPASS_REQUIRE: 'never' } };
  const ssh = (settings: string[], destination: string[], command: string[]) => {
    const remote = `exec ${options.become ? 'sudo -n -H ' : ''}${quoteAll(command)}`;
    const flags = settings.flatMap((setting) => ['-o', setting]);
    return spawn('ssh', ['-T', '-S', socket, ...flags, ...destination, remote], spawnOptions);
  };
  // A further session rides on the checked connection. Should that be gone, it must fail, not dial anew.
  const session = (command: string[]) =>
    ssh(['ProxyCommand=false', 'BatchMode=yes'], ['-F', '/dev/null', 'host'], command);
  return new Shell({
    shell: ssh(['ControlMaster=yes', ...FIXED_OPTIONS, ...checks], destinationOf(options), ['sh']),
    spawn: session,
    dial(_, relay) {
      const child = session(relay);
      child.stderr.resume();
      const stream = Duplex.from({ readable: child.stdout, writable: child.stdin });
      child.on('error', (error) => stream.destroy(error));
      return stream.once('close', () => child.kill());
    },
    diagnose: (code, errors) => diagnoseSsh(options.target, code, errors, pinFile),
  });
}
