import { expect, test } from 'vitest';
import { useDatabase } from './support.js';

const { memory } = useDatabase();

test('a fact comes back exactly, is replaced by key, and can be forgotten', async () => {
  const store = memory();
  const value = ' Line\none \0 \ud800 ';
  await store.remember({ entity: 'user', key: 'diet', value: 'vegan' });
  await store.remember({ entity: 'user', key: 'motto', value });
  await store.remember({ entity: 'user', key: 'diet', value: 'pescatarian' });
  expect((await store.recall({ entity: 'User' })).map((fact) => fact.value)).toEqual(['pescatarian', value]);
  expect(await store.recall({ key: 'diet' })).toEqual([{ entity: 'user', key: 'diet', value: 'pescatarian' }]);
  expect(await store.forget({ entity: 'user', key: 'diet' })).toBe(1);
  expect(await store.recall()).toHaveLength(1);
  expect(await store.forget({ entity: 'user' })).toBe(1);
  expect(await store.recall()).toEqual([]);
});

test('ids that differ only in case never overwrite each other', async () => {
  const store = memory();
  await store.remember({ entity: 'cus_aB', key: 'plan', value: 'free' });
  await store.remember({ entity: 'cus_Ab', key: 'plan', value: 'paid' });
  expect(await store.forget({ entity: 'cus_aB' })).toBe(1);
  expect(await store.recall()).toEqual([{ entity: 'cus_Ab', key: 'plan', value: 'paid' }]);
});

test('recall follows links to the depth asked, and once round a cycle', async () => {
  const store = memory();
  await store.remember({ entity: 'user', key: 'employer', value: 'ACME' });
  await store.remember({ entity: 'user', key: 'pet', value: 'cat' });
  await store.remember({ entity: 'Acme', key: 'city', value: 'Oslo' });
  await store.remember({ entity: 'Oslo', key: 'resident', value: 'user' });
  const keysAt = async (depth: number, limit?: number) =>
    (await store.recall({ entity: 'user', key: 'employer', depth, limit })).map(({ key }) => key);
  expect(await keysAt(0)).toEqual(['employer']);
  expect(await keysAt(1)).toEqual(['employer', 'city']);
  expect(await keysAt(5)).toEqual(['employer', 'city', 'resident']);
  expect(await keysAt(5, 2)).toEqual(['employer', 'city']);
});

test('a misspelt or missing name is refused, and never widens a forget', async () => {
  const store = memory();
  await expect(store.forget({ entity: 'user', keys: 'diet' } as never)).rejects.toThrow('unknown option "keys"');
  await expect(store.forget({} as never)).rejects.toThrow('entity');
  await expect(store.remember({ entity: ' ', key: 'a', value: '' })).rejects.toThrow('entity');
});
