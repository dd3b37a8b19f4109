import { readFileSync, rmSync, writeFileSync } from 'node:fs';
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

test("a watch hears another connection's write without a poll, and fails when the file goes", async () => {
  // Time stands still on this clock.
  const [file, clock] = [join(scratchFolder(), 'store.db'), new SimulatedClock()];
  const [reader, writer] = [await SqliteStore.open(file, clock), await SqliteStore.open(file, clock)];
  const watch = reader.watch('', new AbortController().signal);
  await watch.next();
  const next = watch.next();
  await writer.transact({ writes: [{ put: 'a', value: '1' }] });
  expect((await next).value.puts).toMatchObject([{ key: 'a', value: '1' }]);
  rmSync(file);
  await expect(clock.drive(watch.next())).rejects.toThrow('store.db has been removed');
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
