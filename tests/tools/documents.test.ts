import { expect, test } from 'vitest';
import { htmlToText } from '../../src/documents/html.js';
import { pdfToText } from '../../src/documents/pdf.js';
import { decodeText } from '../../src/documents/text.js';
import { pdfOf } from './support.js';

test('text reads the same however it was saved', () => {
  const utf16 = Buffer.from('\ufeffcafé €', 'utf16le');
  const windows = Buffer.from([0x63, 0x61, 0x66, 0xe9, 0x20, 0x80]);
  for (const bytes of [
    Buffer.from('café €'),
    Buffer.from('\ufeffcafé €'),
    utf16,
    Buffer.from(utf16).swap16(),
    windows,
  ]) {
    expect(decodeText(bytes)).toBe('café €');
  }
  expect(decodeText(Buffer.from([0x93, 0xfa, 0x96, 0x7b]), 'Shift_JIS')).toBe('日本');
});

test('a page keeps its words, cells and links, and drops its code', async () => {
  const html = `<style>p{}</style><script>steal()</script><h1>Prices</h1>
    <table><tr> <th>a</th><th>b</th></tr><tr><td>1</td><td>2</td></tr></table><a href="../more">More</a>`;
  expect(await htmlToText(html)).toBe('Prices\n\na | b\n1 | 2\n\nMore');
  expect(await htmlToText(html, 'https://example.com/a/b/')).toContain('More [https://example.com/a/more]');
  expect(await htmlToText(`top${'<div>'.repeat(20_000)}`)).toContain('top');
});

test('a PDF gives its text and keeps its bytes, and a broken one says so', async () => {
  const bytes = pdfOf('Quarterly report');
  expect(await pdfToText(bytes)).toBe('Quarterly report');
  expect(bytes.length).toBeGreaterThan(0);
  await expect(pdfToText(Buffer.from('%PDF-1.4 and no more'))).rejects.toThrow(/The PDF cannot be read: Invalid PDF/);
});
