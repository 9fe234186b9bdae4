import fc from 'fast-check';
import { expect, test } from 'vitest';
import { splitPassages } from '../../src/memory/passages.js';
import { idsOf, useDatabase } from './support.js';

const context = useDatabase();
const { memory } = context;

test('a rare word outweighs a common one that is repeated', async () => {
  const store = memory();
  await store.add([
    ...Array.from({ length: 20 }, (_, index) => ({ id: `common${index}`, text: 'order order order' })),
    { id: 'rare', title: 'Fees', text: 'A chargeback costs ten euros.' },
  ]);
  const hits = await store.search('order chargebacks', { limit: 3 });
  expect(hits).toHaveLength(3);
  expect(hits[0]).toEqual({
    id: 'rare',
    title: 'Fees',
    text: 'A chargeback costs ten euros.',
    score: expect.any(Number),
  });
});

test.each([
  ['creme brulee', 'La crème brûlée est servie.'],
  ['CAFÉ', 'Meet at the cafe.'],
  ['café', 'Au cafe\u0301 du coin.'],
  ['strasse lodz', 'Eine Straße in Łódź.'],
  ['退款', '我们的退款政策是三十天。'],
  ['猫', '我家有一只猫和两条狗。'],
  ['iphone', '新款iPhone手机'],
  ['パスワード', 'ﾊﾟｽﾜｰﾄﾞを変更してください。'],
  ['환불', '환불은 일주일 걸립니다.'],
  ['คืนเงิน', 'นโยบายการคืนเงินของเรา'],
  ['возврат', 'ВОЗВРАТ товара'],
  ['كتب', 'كَتَبَ الولد'],
  ['वापसी', 'धन वापसी नीति'],
  ['ORD-1001', 'Order ord-1001 shipped.'],
  ['the who', 'A band called The Who.'],
  ["a' | !b:* \\ \0 {null}", 'null\0byte \ud800'],
])('%j finds %j', async (query, text) => {
  const store = memory();
  await store.add([
    { id: 'other', text: 'Something else. 今日天气很好' },
    { id: 'wanted', text },
  ]);
  expect(idsOf(await store.search(query))).toEqual(['wanted']);
});

test('a query with no word in any document finds nothing', async () => {
  const store = memory();
  expect(await store.search('anything')).toEqual([]);
  await store.add([{ id: 'empty', text: '' }]);
  for (const query of ['', '  ', '?!', 'absent']) expect(await store.search(query)).toEqual([]);
});

test('a long document gives its best passage once, and does not crowd out the others', async () => {
  const store = memory();
  const filler = 'The pump valve is described at length here. '.repeat(5000);
  await store.add([
    { id: 'manual', text: `${filler}\n\nThe pump valve seal is replaced yearly.\n\n${filler}` },
    { id: 'note', text: `One valve. ${'Other matters. '.repeat(50)}` },
  ]);
  const hits = await store.search('pump valve seal');
  expect(idsOf(hits)).toEqual(['manual', 'note']);
  expect(hits[0]?.text).toContain('replaced yearly');
  expect(hits[0]?.text.length).toBeLessThanOrEqual(1600);
});

test('passages are short and well formed, and together hold the whole text', () => {
  const piece = fc.constantFrom('word ', '. ', '\n\n', '\n# Heading', '😀'.repeat(500), 'x'.repeat(701), '字。');
  fc.assert(
    fc.property(fc.array(piece, { maxLength: 30 }), (pieces) => {
      const passages = splitPassages(pieces.join(''));
      expect(passages.every((passage) => passage.length <= 1600 && passage.isWellFormed())).toBe(true);
      expect(passages.join('').replace(/\s/g, '')).toBe(pieces.join('').replace(/\s/g, ''));
    }),
    { seed: 7 },
  );
});

test('adding again replaces, and prune removes what a source no longer has', async () => {
  const store = memory();
  const row = (id: string, text: string) => ({ id, text, source: 'faq' });
  await store.add([row('a', 'apple'), row('b', 'banana'), row('c', 'cherry'), { id: 'd', text: 'damson' }]);
  const result = await store.add([row('a', 'apple'), row('b', 'berry'), row('e', 'elder')], { prune: ['faq'] });
  expect(result).toEqual({ added: 1, replaced: 1, unchanged: 1, removed: 1 });
  expect(await store.search('banana cherry')).toEqual([]);
  expect(idsOf(await store.search('apple berry damson elder')).sort()).toEqual(['a', 'b', 'd', 'e']);
});

test('after any adds and removes, scores are those of adding the survivors afresh', async () => {
  const words = ['red', 'green', 'blue', 'cyan', 'pink'];
  const id = fc.constantFrom('a', 'b', 'c', 'd');
  const text = fc.array(fc.constantFrom(...words), { maxLength: 6 }).map((chosen) => chosen.join(' '));
  const change = fc.record({ id, text: fc.option(text) });
  await fc.assert(
    fc.asyncProperty(fc.array(change, { minLength: 4, maxLength: 10 }), async (changes) => {
      const [edited, fresh] = [memory(), memory()];
      const survivors = new Map<string, string>();
      for (const { id, text } of changes) {
        if (text === null) expect(await edited.remove([id])).toBe(Number(survivors.delete(id)));
        else await edited.add([{ id, text: survivors.set(id, text).get(id) as string }]);
      }
      await fresh.add([...survivors].map(([id, text]) => ({ id, text })));
      const scores = async (store: typeof fresh) =>
        Object.fromEntries((await store.search(words.join(' '))).map(({ id, score }) => [id, score]));
      expect(await scores(edited)).toEqual(await scores(fresh));
    }),
    { seed: 7, numRuns: 12 },
  );
});

test('removal across index blocks leaves no word behind', async () => {
  const store = memory();
  const documents = Array.from({ length: 2100 }, (_, index) => ({ id: `${index}`, text: `zebra zebra${index}` }));
  await store.add(documents);
  expect(idsOf(await store.search('zebra2099'))).toEqual(['2099']);
  expect(await store.remove(idsOf(documents).filter((id) => id !== '2050'))).toBe(2099);
  expect(idsOf(await store.search('zebra'))).toEqual(['2050']);
  const left = await context.database.query(`select term from perdure.postings where term like 'zebra%' order by 1`);
  expect(left).toEqual([{ term: 'zebra' }, { term: 'zebra2050' }]);
});

test('writers take turns, and a search during a replacement always finds the document', async () => {
  const store = memory();
  await Promise.all(
    Array.from({ length: 8 }, (_, index) => store.add([{ id: `${index % 4}`, text: `kiwi ${index}` }])),
  );
  const counts = await Promise.all(
    Array.from({ length: 12 }, async (_, index) => {
      await store.add([{ id: '0', text: `kiwi again ${index}` }]);
      return (await store.search('kiwi')).length;
    }),
  );
  expect(new Set(counts)).toEqual(new Set([4]));
});

test('bad input is refused by name before anything is stored', async () => {
  const store = memory();
  const good = { id: 'good', text: 'fine' };
  await expect(store.add([good, { id: 'x', content: 'typo' } as never])).rejects.toThrow('unknown option "content"');
  await expect(store.add([good, { id: '', text: '' }])).rejects.toThrow('1.id');
  await expect(store.add([good, { id: 'big', text: 'x'.repeat(2 ** 25 + 1) }])).rejects.toThrow('"big" is over 32 MiB');
  await expect(store.search('fine', { limit: 0 })).rejects.toThrow('limit');
  expect(() => memory({ tenant: '' })).toThrow('tenant');
  expect(await store.search('fine')).toEqual([]);
});
