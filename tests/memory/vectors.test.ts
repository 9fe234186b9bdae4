import { randomUUID } from 'node:crypto';
import { expect, onTestFinished, test, vi } from 'vitest';
import { type Collection, visibleCollections } from '../../src/memory/collections.js';
import { nearestPassages } from '../../src/memory/vectors.js';
import { idsOf, topicEmbedder, useDatabase } from './support.js';

const context = useDatabase();
const { memory } = context;

const TOPICS = [/cat|feline/, /car|vehicle/, /tea|drink/];
const DOCUMENTS = [
  { id: 'cat', text: 'A cat sleeps.' },
  { id: 'car', text: 'The car is red, plate XK42.' },
  { id: 'tea', text: 'Green tea is hot.' },
];

test('an embedder finds by meaning, and words still count', async () => {
  const store = memory({ embedder: topicEmbedder(TOPICS) });
  await store.add(DOCUMENTS);
  expect(idsOf(await store.search('feline'))).toEqual(['cat']);
  expect(idsOf(await store.search('XK42'))).toEqual(['car']);
  expect(idsOf(await store.search('feline or hot drink'))).toEqual(['tea', 'cat']);
  await store.remove(['cat']);
  expect(await store.search('feline')).toEqual([]);
});

test('another function that gives the same vectors uses the stored ones, and re-embeds nothing unchanged', async () => {
  const tenant = randomUUID();
  await memory({ tenant, embedder: topicEmbedder(TOPICS) }).add(DOCUMENTS);
  const embedder = topicEmbedder(TOPICS);
  const store = memory({ tenant, embedder });
  expect(idsOf(await store.search('vehicle'))).toEqual(['car']);
  embedder.seen.length = 0;
  expect(await store.add([...DOCUMENTS, { id: 'new', text: 'More tea.' }])).toMatchObject({ added: 1, unchanged: 3 });
  expect(embedder.seen).toEqual(['More tea.']);
});

test.each([
  ['the same size', TOPICS.toReversed()],
  ['another size', [/x{9}/, ...TOPICS]],
])('a changed embedder of %s never meets the old vectors', async (_, topics) => {
  const tenant = randomUUID();
  await memory({ tenant, embedder: topicEmbedder(TOPICS) }).add(DOCUMENTS);
  const changed = memory({ tenant, embedder: topicEmbedder(topics) });
  expect(await changed.search('feline')).toEqual([]);
  expect(idsOf(await changed.search('cat'))).toEqual(['cat']);
  expect(await changed.add(DOCUMENTS)).toMatchObject({ replaced: 3 });
  expect(idsOf(await changed.search('feline'))).toEqual(['cat']);
});

test('documents that an embedder cannot search are reported once, until they are added again', async () => {
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
  onTestFinished(() => warn.mockRestore());
  const tenant = randomUUID();
  await memory({ tenant, embedder: topicEmbedder(TOPICS.toReversed()) }).add(DOCUMENTS.slice(0, 1));
  await memory({ tenant }).add(DOCUMENTS.slice(1, 2));
  const store = memory({ tenant, embedder: topicEmbedder(TOPICS) });
  await store.add(DOCUMENTS.slice(2));
  await store.search('feline');
  await store.search('vehicle');
  await store.add(DOCUMENTS);
  await memory({ tenant, embedder: topicEmbedder(TOPICS) }).search('feline');
  expect(warn.mock.calls.map(([message]) => message)).toEqual([
    expect.stringContaining(`2 of the documents of tenant "${tenant}"`),
  ]);
});

test('a collection too large to scan is searched by the index, among its own vectors only', async () => {
  // Whole numbers are scattered, since the index is built at random and can lose its way among points on one curve.
  const embedder = async (texts: string[]) =>
    texts.map((text) => [2, 3, 5, 7, 11, 13].map((prime) => Math.sin(Number(/[\d.]+/.exec(text)) * Math.sqrt(prime))));
  const tenant = randomUUID();
  const store = memory({ tenant, embedder });
  const ids = Array.from({ length: 2100 }, (_, index) => `${index}`);
  await store.add(ids.map((id) => ({ id, text: `n${id}` })));
  await memory({ embedder }).add(
    Array.from({ length: 150 }, (_, index) => ({ id: `x${index}`, text: `n3000.0${index}` })),
  );
  const vectors = await embedder(ids);
  for (const query of ['q1500', 'q3000']) {
    const [wanted] = await embedder([query]);
    const similarity = (id) =>
      vectors[id].reduce((sum, value, index) => sum + value * wanted[index], 0) / (Math.hypot(...vectors[id]) || 1);
    const nearest = ids.toSorted((one, other) => similarity(other) - similarity(one)).slice(0, 5);
    expect(idsOf(await store.search(query))).toEqual(nearest);
  }

  const [collection] = (await visibleCollections(context.database, [tenant, ''])) as [Collection];
  const vector = Float32Array.of(1, 0, 0, 0, 0, 0);
  await context.database.transaction(async (transaction) => {
    const scans = () =>
      transaction.query(`select pg_stat_get_xact_numscans('perdure.vectors_6_embedding_idx'::regclass)`);
    const before = await scans();
    await nearestPassages(transaction, { collection, space: collection.spaces[0] as string, vector, limit: 5 });
    expect(await scans()).not.toEqual(before);
  });
});

test.each([3072, 4096])('vectors of %i dimensions work', async (size) => {
  const store = memory({ embedder: topicEmbedder([...TOPICS, ...Array(size - 3).fill(/never/)]) });
  await store.add(DOCUMENTS);
  expect(idsOf(await store.search('vehicle'))).toEqual(['car']);
});

test.each([
  ['1 vectors for 3 texts', async () => [[1]]],
  ['not a list of finite numbers', async () => [[1], [Number.NaN], [1]]],
  ['different sizes (1 and 2)', async () => [[1], [1, 2], [1]]],
  ['out of credit', () => Promise.reject(new Error('out of credit'))],
])('a failing embedder (%s) leaves the old documents in place', async (message, embedder) => {
  const tenant = randomUUID();
  await memory({ tenant }).add([{ id: 'cat', text: 'An old cat.' }]);
  await expect(memory({ tenant, embedder }).add(DOCUMENTS)).rejects.toThrow(message);
  expect(await memory({ tenant }).search('cat')).toMatchObject([{ text: 'An old cat.' }]);
});
