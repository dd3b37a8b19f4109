import { dirname } from 'node:path';
import { LineReader } from '../base/lines.ts';
import { Redactor } from '../base/redact.ts';
import type { Driver } from '../drivers/interface.ts';
import { readFrom } from './logs.ts';
import type { Supervisor } from './supervisor.ts';

const QUOTED_LINES = 50;

/** The driver of a member, if it has one, with the member's supervisor as its server. */
export async function createDriver(supervisor: Supervisor): Promise<Driver | undefined> {
  const { driver, env, folder, log } = supervisor.stored.assignment;
  if (!driver) return undefined;
  const { name, ...context } = driver;
  const definition = (await import('../drivers/index.ts')).drivers.find((each) => each.name === name);
  if (!definition) throw new Error(`this agent has no driver "${name}"`);
  const server = {
    get state() {
      return supervisor.state;
    },
    restart: (graceMs?: number) => supervisor.restart(graceMs),
    async output() {
      const reader = new LineReader(new Redactor());
      return [...reader.read(readFrom(log, 0)), ...reader.end()].slice(-QUOTED_LINES);
    },
  };
  return definition.create({
    ...context,
    folder,
    privateFolder: dirname(log),
    env: { ...process.env, ...env },
    server,
  });
}
