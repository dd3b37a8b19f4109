import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'better-sqlite3';
import { expect, onTestFinished, test } from 'vitest';
import { SqliteStore } from '../../src/store/sqlite.ts';
import { SimulatedClock } from '../simulation/clock.ts';
import { scratchFolder } from '../support/folders.ts';
import { storeContract } from '../support/store-contract.ts';

storeContract(async () => {
  const clock = new SimulatedClock();
  const store = await SqliteStore.open(join(scratchFolder(), 'store.db'), clock);
  onTestFinished(() => store.close());
  return { store, passTime: (durationMs) => clock.drive(clock.sleep(durationMs)) };
});

test('refuses a newer format, and leaves the file as it is', async () => {
  const file = join(scratchFolder(), 'store.db');
  new Database(file).exec('PRAGMA user_version = 2').close();
  const before = readFileSync(file);
  await expect(SqliteStore.open(file)).rejects.toThrow('has store format 2, and this Muster reads up to 1');
  expect(readFileSync(file)).toEqual(before);
});

test('names a file that is not a store, and does not overwrite it', async () => {
  const file = join(scratchFolder(), 'store.db');
  writeFileSync(file, 'something else entirely');
  await expect(SqliteStore.open(file)).rejects.toThrow(`cannot open ${file}: file is not a database`);
  expect(readFileSync(file, 'utf8')).toBe('something else entirely');
});
