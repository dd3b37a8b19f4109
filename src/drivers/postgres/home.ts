import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { basename, join } from 'node:path';
import { MusterError } from '../../base/errors.ts';
import { readIfThere } from '../files.ts';

/**
 * The home, as the server's programs name it. Their user may not pass through the folders above it, so they inherit
 * it as an open file. The working folder would not do: PostgreSQL 15 leaves it, and cannot get back.
 */
export const INSIDE = '/proc/self/fd/9';
const ENTER = 'exec 9<"$1" && cd / && shift && exec "$@"';
const KEPT_OUTPUT = 16_384;

interface Account {
  uid: number;
  gid: number;
}

function lookUp(user: string): Account | undefined {
  const [uid, gid] = ['-u', '-g'].map((flag) => Number.parseInt(`${spawnSync('id', [flag, '--', user]).stdout}`, 10));
  return uid === undefined || gid === undefined || Number.isNaN(uid + gid) ? undefined : { uid, gid };
}

/** Undefined unless the agent is root. */
export function accountOf(user: string | undefined, node: string): Account | undefined {
  if (process.getuid?.() !== 0) return undefined;
  const account = user ? lookUp(user) : (lookUp('postgres') ?? lookUp('nobody'));
  if (account && account.uid !== 0) return account;
  const fault = account ? 'PostgreSQL does not run as root' : `there is no user "${user ?? 'postgres'}" on ${node}`;
  throw new MusterError('failed', fault, 'Set the key "user" to an unprivileged user of that machine.');
}

interface Run {
  signal?: AbortSignal;
  password?: string;
  /** The program is ended once it has printed this. */
  enough?: RegExp;
}

/** The folder of the server's data and configuration. It stays the agent's, and what is in it is the server's. */
export class Home {
  readonly folder: string;
  readonly data: string;
  readonly account: Account | undefined;
  private readonly env: NodeJS.ProcessEnv;

  constructor(folder: string, account: Account | undefined, env: NodeJS.ProcessEnv) {
    this.folder = folder;
    this.data = join(folder, 'data');
    this.account = account;
    this.env = env;
  }

  path(...names: string[]): string {
    return join(this.folder, ...names);
  }

  has(name: string): boolean {
    return fs.existsSync(this.path(name));
  }

  read(name: string): string | undefined {
    return readIfThere(this.path(name));
  }

  /** It is not flushed: each start of the server writes all that it needs anew. */
  write(name: string, content: string | Uint8Array): void {
    const draft = this.path(`${name}.new`);
    fs.rmSync(draft, { force: true });
    fs.writeFileSync(draft, content, { mode: 0o600, flag: 'wx' });
    this.give(draft);
    fs.renameSync(draft, this.path(name));
  }

  makeFolder(name: string): void {
    fs.mkdirSync(this.folder, { recursive: true });
    fs.chmodSync(this.folder, 0o755);
    fs.mkdirSync(this.path(name), { recursive: true, mode: 0o700 });
    this.give(this.path(name));
  }

  remove(name: string): void {
    fs.rmSync(this.path(name), { recursive: true, force: true });
  }

  /** Puts what was made, renamed or removed in the home itself on disk. */
  flush(): void {
    const file = fs.openSync(this.folder, 'r');
    try {
      fs.fsyncSync(file);
    } finally {
      fs.closeSync(file);
    }
  }

  rename(from: string, to: string): void {
    fs.renameSync(this.path(from), this.path(to));
    this.flush();
  }

  /** Each step execs the next, so the program keeps the process. libpq's variables would redirect it. */
  command(argv: string[], kept: string[] = []): string[] {
    const { account } = this;
    const unset = Object.keys(this.env).filter((name) => name.startsWith('PG') && !kept.includes(name));
    const env = ['env', ...unset.flatMap((name) => ['-u', name]), `HOME=${INSIDE}`];
    const become = account ? ['setpriv', `--reuid=${account.uid}`, `--regid=${account.gid}`, '--init-groups'] : [];
    return ['/bin/sh', '-c', ENTER, 'sh', this.folder, ...env, ...become, ...argv];
  }

  /** Gives what the program printed, in English. */
  async run(argv: string[], { signal, password, enough }: Run = {}): Promise<string> {
    signal?.throwIfAborted();
    const [shell = '', ...rest] = this.command(argv, ['PGPASSWORD']);
    const env = { ...this.env, LC_ALL: 'C', PGPASSWORD: password };
    const child = spawn(shell, rest, { env, detached: true, stdio: ['ignore', 'pipe', 'pipe'] });
    const end = () => {
      try {
        if (child.pid) process.kill(-child.pid, 'SIGKILL');
      } catch {
        // It has ended.
      }
    };
    let output = '';
    const take = (chunk: Buffer) => {
      output = (output + chunk).slice(-KEPT_OUTPUT);
      if (enough?.test(output)) end();
    };
    for (const stream of [child.stdout, child.stderr]) stream.on('data', take);
    signal?.addEventListener('abort', end);
    const [code] = await once(child, 'close').finally(() => signal?.removeEventListener('abort', end));
    signal?.throwIfAborted();
    if (code === 0 || enough?.test(output)) return output;
    throw new MusterError('failed', `${basename(argv[0] ?? '')} failed: ${output.trim()}`);
  }

  private give(path: string): void {
    if (this.account) fs.lchownSync(path, this.account.uid, this.account.gid);
  }
}
