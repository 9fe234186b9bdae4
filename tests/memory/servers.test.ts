import { describe, expect, test } from 'vitest';
import { startPostgres } from '../../src/embedded/index.js';
import { Memory } from '../../src/memory/memory.js';
import type { Database, Queryable } from '../../src/store/database.js';
import { idsOf, topicEmbedder, useDatabase } from './support.js';

const DOCUMENTS = [
  { id: 'cat', text: 'A cat sleeps.' },
  { id: 'car', text: 'The car is red.' },
];

describe('on the embedded database', () => {
  const context = useDatabase(async () => {
    const { url, stop } = await startPostgres();
    return { url, drop: stop };
  });

  test('text and vectors both work', async () => {
    const store = context.memory({ embedder: topicEmbedder([/cat|feline/, /car/]) });
    await store.add(DOCUMENTS);
    await store.add([{ id: 'car', text: 'The car is blue.' }]);
    const found = await Promise.all(['feline', 'blue', 'red'].map((query) => store.search(query)));
    expect(found.map(idsOf)).toEqual([['cat'], ['car'], []]);
  });

  test('a missing pgvector is named before anything is embedded, and text search still works', async () => {
    // The server's own refusal, for an extension that it really lacks.
    const without = (target: Queryable): Queryable => ({
      query: (text, values) => target.query(text.replace('exists vector', 'exists absent'), values),
    });
    const database: Database = {
      ...context.database,
      transaction: (work) => context.database.transaction((transaction) => work(without(transaction))),
    };
    const embedder = topicEmbedder([/cat/]);
    await expect(new Memory(database, { embedder }).add(DOCUMENTS)).rejects.toThrow('install pgvector');
    await expect(new Memory(database, { embedder }).search('cat')).rejects.toThrow('install pgvector');
    expect(embedder.seen).toEqual([]);
    await new Memory(database).add(DOCUMENTS);
    expect(idsOf(await new Memory(database).search('cat'))).toEqual(['cat']);
  });
});
