// Making data: a new set's, a copy of the leader's, or the member's own wound back.

import { createHash, randomUUID } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { copyFile, mkdir, readFile, rm } from 'node:fs/promises';
import { MusterError } from '../../base/errors.ts';
import { asidePath } from '../files.ts';
import { conninfo, floorsIn } from './config.ts';
import { type Home, INSIDE } from './home.ts';
import type { Programs } from './installation.ts';
import { ADMIN, REPLICATOR } from './keys.ts';
import type { Member } from './member.ts';
import type { Following } from './role.ts';
import type { Session } from './session.ts';
import { parseLocation, segmentsIn } from './wal.ts';

/** While this file is there, the data has been rewound and has yet to get the log that makes it consistent. */
export const UNSETTLED = 'unsettled';

export const initdb = (programs: Programs, folder: string): string[] => [
  programs.initdb,
  `--pgdata=${INSIDE}/${folder}`,
  `--username=${ADMIN}`,
  '--auth=reject',
  '--encoding=UTF8',
  '--locale=C.UTF-8',
  '--data-checksums',
];

/** Each draft has a new name, as the program of an agent that was killed may still be writing to the last. */
async function replaceData(home: Home, fill: (draft: string) => Promise<unknown>): Promise<void> {
  const draft = `draft.${randomUUID()}`;
  const discard = (name: string) => rm(home.path(name), { recursive: true, force: true, maxRetries: 3 });
  home.makeFolder(draft);
  try {
    for (const name of readdirSync(home.folder)) if (name.startsWith('draft.') && name !== draft) await discard(name);
    await fill(draft);
    if (home.has('data')) home.rename('data', asidePath('data'));
    home.remove(UNSETTLED);
    home.rename(draft, 'data');
  } finally {
    await discard(draft);
  }
}

export async function create(member: Member, signal: AbortSignal): Promise<void> {
  const { home } = member;
  if (home.has('data') && !home.has(UNSETTLED)) return;
  const programs = await member.programs();
  await replaceData(home, async (draft) => {
    await home.run(initdb(programs, draft), { signal });
    // Only a start as a primary lowers what the control file demands, and every later start is as a standby.
    const floors = floorsIn(member.context.options).map(([name, value]) => `--${name}=${value}`);
    if (floors.length > 0)
      await home.run([programs.postgres, '--single', '-D', `${INSIDE}/${draft}`, ...floors, 'postgres'], { signal });
  });
}

/** The server is down. */
export function reseed(member: Member, programs: Programs, source: Following, signal: AbortSignal): Promise<void> {
  const { home, context } = member;
  const argv = [
    programs.pg_basebackup,
    `--dbname=${conninfo(source.address, source.port, REPLICATOR)}`,
    `--slot=${source.slot}`,
    ...['--wal-method=stream', '--checkpoint=fast', '--status-interval=1', '--no-manifest', '--no-password'],
  ];
  const password = context.passwords().replication;
  return replaceData(home, (draft) => home.run([...argv, `--pgdata=${INSIDE}/${draft}`], { signal, password }));
}

/**
 * Two promotions that knew nothing of each other can give one number to two timelines, which pg_rewind then takes for
 * the same. So the log just before the fork that it found has to be the same, byte for byte.
 */
async function isShared(home: Home, leader: Session, timeline: number, fork: number, signal: AbortSignal) {
  const segment = segmentsIn(home.data).find(
    (each) => each.timeline === timeline && each.start < fork && fork <= each.end,
  );
  if (!segment) return false;
  const [path, length] = [`pg_wal/${segment.name}`, fork - segment.start];
  const ours = createHash('sha256').update((await readFile(home.path('data', path))).subarray(0, length));
  const theirs = "encode(sha256(pg_read_binary_file($1, 0, $2, true)), 'hex')";
  return ours.digest('hex') === (await leader.value(theirs, signal, [path, length]));
}

async function setLogAside(home: Home, fork: number, end: number): Promise<void> {
  const folder = asidePath(home.path('wal'));
  await mkdir(folder, { mode: 0o700 });
  for (const { name } of segmentsIn(home.data).filter((each) => each.end > fork && each.start < end)) {
    await copyFile(home.path('data/pg_wal', name), `${folder}/${name}`);
  }
}

interface Rewind {
  leader: Session;
  source: Following;
  /** Of the member's own log. */
  end: number;
}

/** The server was shut down cleanly. False if only a fresh copy will do. */
export async function rewind(member: Member, { leader, source, end }: Rewind, signal: AbortSignal): Promise<boolean> {
  const { home, context } = member;
  const argv = [
    (await member.programs()).pg_rewind,
    `--source-server=${conninfo(source.address, source.port, ADMIN)} dbname=postgres`,
    '--no-ensure-shutdown',
  ];
  const run = (folder: string, more: string[], enough?: RegExp) =>
    home
      .run([...argv, `--target-pgdata=${INSIDE}/${folder}`, ...more], {
        signal,
        password: context.passwords().admin,
        enough,
      })
      .catch((error) => {
        if (signal.aborted || !(error instanceof MusterError)) throw error;
        return undefined;
      });

  // pg_rewind takes the leader's timeline from its last checkpoint.
  await leader.query('checkpoint', signal);
  const trial = await run('data', ['--dry-run'], /rewinding from last common checkpoint/);
  const [, location, timeline] =
    /diverged at WAL location (\S+) on timeline (\d+).*rewinding from/s.exec(trial ?? '') ?? [];
  if (!location || !(await isShared(home, leader, Number(timeline), parseLocation(location), signal))) return false;
  await setLogAside(home, parseLocation(location), end);

  // Data that is half rewound must never be started, so it has its name only before and after.
  const aside = asidePath('data');
  home.rename('data', aside);
  if ((await run(aside, [])) === undefined) return false;
  home.write(UNSETTLED, '');
  home.flush();
  home.rename(aside, 'data');
  return true;
}
