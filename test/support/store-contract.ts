import { expect, test } from 'vitest';

/** What every store must do. `open()` gives `{ store, passTime(durationMs) }`, with an empty store. */
export function storeContract(open) {
  const put = (key, value, lease) => ({ put: key, value, lease });
  const keysOf = async (store, prefix) => (await store.list(prefix)).map(({ key }) => key);

  test('gives back what was put, with a revision that grows', async () => {
    const { store } = await open();
    expect(await store.get('a')).toBeUndefined();
    const value = 'é\n\'"; DROP TABLE entries; -- \0 😀';
    const first = await store.transact({ writes: [put('a', value)] });
    expect(await store.get('a')).toEqual({ key: 'a', value, revision: first });
    await store.transact({ writes: [{ delete: 'a' }] });
    expect(await store.transact({ writes: [put('a', '')] })).toBeGreaterThan(first + 1);
  });

  test('lists and deletes exactly a prefix, in order', async () => {
    const { store } = await open();
    await store.transact({
      writes: ['a/é', 'a/2', 'a/10', 'a', 'a0', 'A/1', 'a_/1', '%/1'].map((key) => put(key, '')),
    });
    expect(await keysOf(store, 'a/')).toEqual(['a/10', 'a/2', 'a/é']);
    expect(await keysOf(store, '%')).toEqual(['%/1']);
    await store.transact({ writes: [{ deletePrefix: 'a/' }] });
    expect(await keysOf(store, '')).toEqual(['%/1', 'A/1', 'a', 'a0', 'a_/1']);
  });

  test('writes all or nothing, by its conditions', async () => {
    const { store } = await open();
    const revision = await store.transact({ conditions: [{ key: 'a', revision: 0 }], writes: [put('a', '1')] });
    const writes = [put('a', '2'), put('b', '2')];
    expect(await store.transact({ conditions: [{ key: 'a', revision: 0 }], writes })).toBeUndefined();
    expect(
      await store.transact({
        conditions: [
          { key: 'a', revision },
          { key: 'b', revision },
        ],
        writes,
      }),
    ).toBeUndefined();
    expect(await store.list('')).toEqual([{ key: 'a', value: '1', revision }]);
    expect(await store.transact({ conditions: [{ key: 'a', revision }], writes })).toBeGreaterThan(revision);
  });

  test('lets one of many contenders win', async () => {
    const { store } = await open();
    const contend = (_, index) =>
      store.transact({ conditions: [{ key: 'a', revision: 0 }], writes: [put('a', `${index}`)] });
    expect((await Promise.all(Array.from({ length: 10 }, contend))).filter(Boolean)).toHaveLength(1);
  });

  test('keeps a leased key while its lease is renewed, and no longer', async () => {
    const { store, passTime } = await open();
    const lease = await store.lease(3000);
    const revision = await store.transact({ writes: [put('a', '', lease.id), put('b', '')] });
    await passTime(2000);
    expect(await lease.renew()).toBe(true);
    await passTime(2000);
    expect(await keysOf(store, '')).toEqual(['a', 'b']);
    await passTime(2000);
    expect(await keysOf(store, '')).toEqual(['b']);
    expect(await store.transact({ conditions: [{ key: 'a', revision }], writes: [] })).toBeUndefined();
    expect(await lease.renew()).toBe(false);
    expect(await store.transact({ writes: [put('a', '', lease.id)] })).toBeUndefined();
  });

  test('drops the keys of a revoked lease at once', async () => {
    const { store } = await open();
    const lease = await store.lease(60_000);
    await store.transact({ writes: [put('a', '', lease.id)] });
    await lease.revoke();
    expect(await store.get('a')).toBeUndefined();
  });
}
