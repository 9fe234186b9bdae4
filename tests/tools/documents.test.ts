import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { loadCases } from 'perdure/evals';
import { files } from 'perdure/tools';
import { expect, test } from 'vitest';
import { withAttachments } from '../../src/cli/attachments.js';
import { readItemSource } from '../../src/cli/batch-items.js';
import { textOfFile } from '../../src/context/media.js';
import { documentToText } from '../../src/documents/formats.js';
import { htmlToText } from '../../src/documents/html.js';
import { decodeText } from '../../src/documents/text.js';
import { checkContent } from '../../src/journal/request.js';
import { png } from '../support/media.js';
import { docxOf, folderOf, invoke, pdfOf, refusal, xlsxOf } from './support.js';

test('Unicode reads the same however it was saved, and its byte order mark overrides a charset', () => {
  const utf16 = Buffer.from('\ufeffcafé €', 'utf16le');
  expect(decodeText('It', Buffer.from('café €'))).toBe('café €');
  for (const bytes of [Buffer.from('\ufeffcafé €'), utf16, Buffer.from(utf16).swap16()]) {
    expect([decodeText('It', bytes), decodeText('It', bytes, { name: 'gbk' })]).toEqual(['café €', 'café €']);
  }
});

test.each([
  ['gbk', '退款需要五个工作日', 'cdcbbfeed0e8d2aacee5b8f6b9a4d7f7c8d5'],
  ['gbk', '北京', 'b1b1bea9'],
  ['Shift_JIS', '田中', '93639286'],
  ['big5', '退款需要五個工作日', 'b068b4dabbddad6ea4adadd3a475a740a4e9'],
  ['Shift_JIS', '返金には五日かかります', '95d48be082c982cd8cdc93fa82a982a982e882dc82b7'],
  ['euc-kr', '환불은 5일 걸립니다', 'c8afbad2c0ba2035c0cf20b0c9b8b3b4cfb4d9'],
  ['windows-1250', 'Łódź', 'a3f3649f'],
  ['cp1251', 'Москва', 'cceef1eae2e0'],
  ['windows-1254', 'Eskişehir', '45736b69fe65686972'],
  ['windows-1253', 'Αθήνα', 'c1e8deede1'],
])('a CSV saved as %s is refused by every reader, until its charset is named', async (charset, text, hex) => {
  const bytes = Buffer.concat([Buffer.from('id,task\n1,'), Buffer.from(hex, 'hex')]);
  const root = folderOf({ 'a.csv': bytes });
  const [path, tools] = [join(root, 'a.csv'), files({ root, write: true })];
  const attach = (mediaType) => checkContent('The task', [{ type: 'file', mediaType, name: 'a.csv', data: bytes }]);
  const byName = /a\.csv"? is not valid UTF-8 text.*charset/;

  await expect(loadCases(path)).rejects.toThrow(byName);
  await expect(readItemSource(path, { onNotice() {} })).rejects.toThrow(byName);
  await expect(withAttachments('Read.', [path])).rejects.toThrow(byName);
  expect(() => attach('text/csv')).toThrow(byName);
  expect(() => attach('application/vnd.ms-excel')).toThrow(byName);
  await expect(invoke(tools, 'read_file', { path: 'a.csv' })).rejects.toMatchObject(refusal(/UTF-8.*`charset`/));

  expect(await loadCases(path, { charset })).toMatchObject([{ task: [{ text }] }]);
  expect((await readItemSource(path, { charset, onNotice() {} })).items).toMatchObject([{ task: text }]);
  expect(String((await withAttachments('Read.', [path], charset))[1].data)).toBe(`id,task\n1,${text}`);
  expect(textOfFile(attach(`text/csv;charset=${charset}`)[0])).toBe(`id,task\n1,${text}`);
  await invoke(tools, 'edit_file', { path: 'a.csv', old_text: 'task', new_text: text, charset });
  expect(await invoke(tools, 'read_file', { path: 'a.csv', charset })).toBe(`id,${text}\n1,${text}`);
});

test.each([
  'Il va à Paris. Questo è così.',
  'Größe;Maße\nsüß;Füße',
  '¿Qué? ¡Sí! AÇÃO, coração',
  'päätös määrä hääyö, Bjørn',
  '5 m² à £3, 20°C ±2 µm, ½ m³, Nestlé®, «\xa0créée\xa0»',
])('Western text in Windows-1252 needs no charset: %s', (text) => {
  expect(decodeText('It', Buffer.from(text, 'latin1'))).toBe(text);
});

test('UTF-8 with a damaged byte is refused, not read as Windows-1252', () => {
  expect(() => decodeText('It', Buffer.from('café, thé').subarray(0, -1))).toThrow('It is not valid UTF-8 text.');
});

async function itemsOf(files, options = {}) {
  const found = [];
  for await (const item of (await readItemSource(folderOf(files), { onNotice() {}, ...options })).items)
    found.push(item);
  return found;
}

test("a batch attaches a folder's scans and images, and a file that it cannot read fails alone", async () => {
  const found = await itemsOf({
    'a.pdf': pdfOf('Text'),
    'b.pdf': pdfOf(''),
    'c.PNG': Buffer.from(png().data, 'base64'),
    'd.jpg': 'No',
    'cc.tiff': 'A fax',
    'Thumbs.db': '',
    '.DS_Store': '',
  });
  expect(found).toMatchObject([
    { task: 'Text' },
    { task: [{ type: 'file', mediaType: 'application/pdf' }] },
    { task: [{ type: 'image', mediaType: 'image/png' }] },
    { id: 'cc.tiff', error: expect.stringContaining('.tiff files cannot be read') },
    { id: 'd.jpg', error: expect.stringContaining('is not a PNG') },
  ]);
});

const IMAGE = '\n9 0 obj <</Subtype /Image/Width 1/Height 1/BitsPerComponent 8/Length 1>> stream\na\nendstream endobj';

const withImage = (pdf) => String(pdf).replace('\ntrailer', `${IMAGE}\ntrailer`);
const withAnnotations = (...annotations) =>
  String(pdfOf('Claim')).replace(
    '/Contents 4 0 R',
    `/Contents 4 0 R/Annots[${annotations.map((each) => `<</Type/Annot/Rect[0 0 50 20]${each}>>`).join('')}]`,
  );
const attached = (text) => [{ text }, { mediaType: 'application/pdf' }];

test.each([
  ['a scan with a stamp', withImage(pdfOf('Fax')), attached('Fax\n[Page 1 may be a scan, whose text was not read.]')],
  ['a page with a picture', withImage(pdfOf('i'.repeat(200))), attached('i'.repeat(200))],
  ['a short note', pdfOf('Total: 12'), 'Total: 12'],
  ['a link', withAnnotations('/Subtype/Link'), 'Claim'],
  ['a strike-out', withAnnotations('/Subtype/StrikeOut/QuadPoints[0 20 50 20 0 0 50 0]'), attached('Claim')],
  [
    'a filled form with a comment',
    withAnnotations(
      '/Subtype/Widget/FT/Tx/T(amount)/V(950)',
      '/Subtype/Widget/FT/Tx/T(empty)',
      '/Subtype/Widget/FT/Ch/T(status)/Opt[[(1)(Single)][(2)(Married)]]/V(2)',
      '/Subtype/Widget/FT/Tx/T(hidden)/V(1)/F 2',
      '/Subtype/FreeText/Contents(Void)',
    ),
    attached('Claim\n[Comment] Void\n[Form field] amount: 950\n[Form field] status: Married'),
  ],
])('a batch attaches a PDF only if its text may not be all of it: %s', async (_name, pdf, task) => {
  expect(await itemsOf({ 'a.pdf': pdf })).toMatchObject([{ task }]);
});

test('--pdf decides how PDFs are sent, and must if a guard would be bypassed', async () => {
  const pdfs = { 'a.pdf': pdfOf('Plain'), 'b.pdf': withAnnotations('/Subtype/Stamp'), 'c.pdf': pdfOf('') };
  const [scan, noText] = [{ task: [{ type: 'file' }] }, { error: expect.stringContaining('OCR') }];
  const read = (pdf?) => itemsOf(pdfs, { pdf, isGuarded: true });
  expect(await read()).toMatchObject([{ task: 'Plain' }, { error: expect.stringContaining('--pdf text') }, scan]);
  expect(await read('text')).toMatchObject([{ task: 'Plain' }, { task: 'Claim' }, noText]);
  expect(await read('attach')).toMatchObject([{ task: attached('Plain') }, { task: attached('Claim') }, scan]);
});

test("an empty cell of a PDF's table does not shift the rest of its row", async () => {
  const cells = [
    ['', 200, 0],
    ['Debit', 200, 0],
    ['Credit', -400, -20],
    ['Refund', 400, 0],
  ];
  const pdf = pdfOf(`${cells.map(([text, x, y]) => `${text}) Tj ${x} ${y} Td (`).join('')}75.00`);
  const [{ task }] = await itemsOf({ 'a.pdf': pdf });
  const [header, row] = task.split('\n');
  expect([row.indexOf('Refund'), header.indexOf('Debit'), header.indexOf('Credit'), row.indexOf('75.00')]).toEqual([
    0, 50, 100, 100,
  ]);
});

test('a PDF is recognised after another export, but not with other images or shapes, or if it may be a scan', async () => {
  const [plain, pictured, scan] = [pdfOf('Invoice'), withImage(pdfOf('i'.repeat(200))), withImage(pdfOf('Fax'))];
  async function isSame(one, other = `${one}\n% Exported later`) {
    const { items, contentDigests } = await readItemSource(folderOf({ 'a.pdf': one, 'b.pdf': other }), {
      onNotice() {},
    });
    for await (const item of items) expect(item).toHaveProperty('task');
    return contentDigests[0] === contentDigests[1];
  }
  const otherImage = pictured.replace('stream\na\n', 'stream\nb\n');
  const answers = [isSame(plain), isSame(pictured), isSame(pictured, otherImage), isSame(scan), isSame(scan, scan)];
  expect(await Promise.all(answers)).toEqual([true, true, false, false, true]);
  const boxedAt = (x) => pdfOf(`100 or 900) Tj ET ${x} 90 30 20 re S BT (`);
  const dated = (day) =>
    String(plain).replace(
      '\ntrailer',
      `\n9 0 obj <</Type/Metadata/Length 1>> stream\n${day}\nendstream endobj\ntrailer`,
    );
  expect([await isSame(boxedAt(10), boxedAt(60)), await isSame(dated(1), dated(2))]).toEqual([false, true]);
});

test('a file with an odd name fails alone', async () => {
  const folder = folderOf({ 'a.txt': 'Fine', 'two\nlines.txt': 'Text', 'Icon\r': '' });
  for (const name of ['caf\xe9.txt', 'caf\xe8.txt']) writeFileSync(Buffer.from(join(folder, name), 'latin1'), 'Text');
  const found = [];
  for await (const item of (await readItemSource(folder, { onNotice() {} })).items) found.push(item);
  expect(found).toMatchObject([
    { task: 'Fine' },
    { id: 'café.txt', error: expect.stringContaining('not valid UTF-8') },
    { id: 'cafè.txt', error: expect.stringContaining('not valid UTF-8') },
    { id: 'two%0Alines.txt', error: expect.stringContaining('control character') },
  ]);
});

test('a text that quotes the note on a scanned page is not taken for a scan', async () => {
  const text = '[Page 1 may be a scan, whose text was not read.]';
  expect(await itemsOf({ 'a.txt': text })).toMatchObject([{ task: text }]);
});

test('a PDF too large to attach fails alone, and says how to send its text', async () => {
  const padding = `\n99 0 obj <</Length ${25e6 + 2e5}>> stream\n${'a'.repeat(25e6 + 2e5)}\nendstream endobj`;
  const large = withImage(pdfOf('Text')).replace('\ntrailer', `${padding}\ntrailer`);
  expect(await itemsOf({ 'a.pdf': large, 'b.txt': 'Fine' })).toMatchObject([
    { error: expect.stringMatching(/too large to attach.*24 MB.*--pdf text/) },
    { task: 'Fine' },
  ]);
});

test('a charset that is unknown, or that the bytes do not fit, is refused', async () => {
  const tools = files({ root: folderOf({ a: Buffer.from('caf\xe9', 'latin1') }) });
  const read = (charset) => invoke(tools, 'read_file', { path: 'a', charset });
  await expect(read('ansi')).rejects.toMatchObject(refusal(/"ansi" is not known/));
  await expect(read('gbk')).rejects.toMatchObject(refusal(/not valid gbk text/));
});

test('a PDF whose Japanese uses a standard CMap gives all of its text', async () => {
  const tools = files({ root: folderOf({ 'a.pdf': pdfOf('Invoice 7', '請求書') }) });
  expect(await invoke(tools, 'read_file', { path: 'a.pdf' })).toBe('Invoice 7\n請求書');
});

test('Word and Excel files are read, and a broken one is refused by kind', async () => {
  const word = docxOf('Prices &lt;2027&gt;', [
    ['Item', 'Cost'],
    ['Kettle', '12'],
  ]);
  const excel = xlsxOf({
    Orders: [
      ['id', 'price', 'day', 'note'],
      [{ number: '1234567890123456789' }, { number: '19.989999999999998' }, { date: 46023 }, 'a, b'],
    ],
    Notes: [['Late', { date: 1.25 }]],
  });
  const tools = files({ root: folderOf({ 'a.docx': word, 'b.xlsx': excel, 'cut.docx': word.subarray(0, 60) }) });
  const read = (path) => invoke(tools, 'read_file', { path });
  expect(await Promise.all([read('a.docx'), read('b.xlsx')])).toEqual([
    'Prices <2027>\n\nItem | Cost\nKettle | 12',
    '[Sheet: Orders]\nid,price,day,note\n1234567890123456789,19.99,2026-01-01,"a, b"\n\n[Sheet: Notes]\nLate,30:00:00',
  ]);
  await expect(read('cut.docx')).rejects.toMatchObject(refusal(/The Word file cannot be read/));
});

test('an .xls file that is named .xlsx is refused as such', async () => {
  const bytes = Buffer.from('d0cf11e0a1b11ae1'.padEnd(1024, '0'), 'hex');
  await expect(documentToText('Excel file', bytes)).rejects.toThrow(/legacy `.xls` file/);
});

test('a page keeps its words, cells and links, and drops its code', async () => {
  const html = `<style>p{}</style><script>steal()</script><h1>Prices</h1>
    <table><tr> <th>a</th><th>b</th></tr><tr><td>1</td><td>2</td></tr></table><a href="../more">More</a>`;
  expect(await htmlToText(html)).toBe('Prices\n\na | b\n1 | 2\n\nMore');
  expect(await htmlToText(html, 'https://example.com/a/b/')).toContain('More [https://example.com/a/more]');
  expect(await htmlToText(`top${'<div>'.repeat(20_000)}`)).toContain('top');
});

test('a formula with no result, and an error, are not taken for empty cells', async () => {
  const cells = [
    { xml: '<f>SUM(A2:A3)</f><v></v>' },
    { xml: '<f>A2&amp;"é"</f>', type: 'str' },
    { xml: '<f t="shared" si="0"/>' },
    { xml: '<f>1/0</f><v>#DIV/0!</v>', type: 'e' },
    { xml: '<f>TRIM(A2)</f><v></v>', type: 'str' },
    { xml: '<f>2*3</f><v>6</v>' },
  ];
  expect(await documentToText('Excel file', xlsxOf({ Sums: [cells] }))).toBe(
    '[Sheet: Sums]\n[not calculated: =SUM(A2:A3)],"[not calculated: =A2&""é""]",[not calculated],#DIV/0!,,6',
  );
});

test.each([
  ['10<sup>3</sup> and 10<sup><b>-6</b></sup>, 1<sup>st</sup><sup>[2]</sup>', '10^3 and 10^-6, 1st[2]'],
  ['Now <s>20</s> <del>24</del> 28 days', 'Now ~~20~~ ~~24~~ 28 days'],
  ['<table><tr><td colspan="2">Total<td>9<tr><td>a<td>b<td colspan="2">c</table>', 'Total | | 9\na | b | c'],
  [
    '<table><tr><td rowspan="2">A<td>1<td rowspan="2">B<td>2<tr><td>3<td>4<tr><td>C<td>5</table>',
    'A | 1 | B | 2\n| 3 | | 4\nC | 5',
  ],
])('markup that changes what a figure means is kept: %s', async (html, text) => {
  expect(await htmlToText(html)).toBe(text);
});

test('a PDF gives its text and keeps its bytes, and a broken one says so', async () => {
  const bytes = pdfOf('Quarterly report');
  expect(await documentToText('PDF', bytes)).toBe('Quarterly report');
  expect(bytes.length).toBeGreaterThan(0);
  await expect(documentToText('PDF', Buffer.from('%PDF-1.4 and no more'))).rejects.toThrow(
    /The PDF cannot be read: Invalid PDF/,
  );
});
