import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { strToU8, zipSync } from 'fflate';
import { expect, onTestFinished } from 'vitest';
import type { Call, Tool, Toolset } from '../../src/agent/tool.js';
import type { RunInfo } from '../../src/protocol/run.js';

export function runOf(tenant?: string, user?: string): RunInfo {
  return { id: 'run', agent: 'agent', tenant, user, permissions: [], context: undefined };
}

/** Calls a tool as the loop would: found by name, with its input checked. */
export async function invoke(
  source: Tool | Tool[] | Toolset,
  name: string,
  input: unknown,
  { tenant, user, ...call }: Partial<Call> = {},
  // biome-ignore lint/suspicious/noExplicitAny: each test knows its tool's output
): Promise<any> {
  const run = runOf(tenant, user);
  const tool = ('list' in source ? await source.list(run) : [source].flat()).find((tool) => tool.name === name);
  if (!tool) throw new Error(`no tool named ${name}`);
  const checked = await tool.input.check(input);
  if (!checked.ok) throw new Error(`invalid input: ${checked.problem}`);
  return tool.execute(checked.value, {
    run,
    signal: new AbortController().signal,
    progress() {},
    isKnownUrl: async () => true,
    ...call,
  } as Call);
}

/** A `ToolError`: an answer, which for a write says that nothing happened. */
export function refusal(message: RegExp) {
  return { name: 'ToolError', message: expect.stringMatching(message) };
}

/** Any other error: a read is retried, and a write's outcome is unknown. */
export function fault(message: RegExp) {
  return { name: 'Error', message: expect.stringMatching(message) };
}

/** A loopback server for one test, which records what it is asked. */
export async function serve(answer: (response: ServerResponse, request: IncomingMessage, body: string) => unknown) {
  const requests: (Pick<IncomingMessage, 'method' | 'url' | 'headers'> & { body: string })[] = [];
  const server = createServer(async (request, response) => {
    const body = await text(request);
    requests.push({ method: request.method, url: request.url, headers: request.headers, body });
    await answer(response, request, body);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address() as AddressInfo;
  const close = () => void server.close().closeAllConnections();
  onTestFinished(close);
  return { port, host: `127.0.0.1:${port}`, url: `http://127.0.0.1:${port}`, requests, close };
}

/** A temporary folder for one test. */
export function folderOf(files: Record<string, string | Buffer>): string {
  const folder = mkdtempSync(join(tmpdir(), 'perdure-tools-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

export const PNG = Buffer.from(
  'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==',
  'base64',
);

/** A PDF with the same text on each page. Readers rebuild the index of objects that it leaves out. */
export function pdfOf(text: string, japanese = '', { pages = 1, blankPages = 0 } = {}): Buffer {
  const kids = [...Array(pages).fill('/Contents 4 0 R'), ...Array(blankPages).fill('')];
  const page = (contents, index) =>
    `${index + 10} 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 600 200]${contents}/Resources 3 0 R>> endobj`;
  const hex = Buffer.from(japanese, 'utf16le').swap16().toString('hex');
  const content = `BT /F1 12 Tf 20 100 Td (${text}) Tj /F2 12 Tf 0 -20 Td <${hex}> Tj ET`;
  return Buffer.from(`%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[${kids.map((_, index) => `${index + 10} 0 R`).join(' ')}]/Count ${kids.length}>> endobj
${kids.map(page).join('\n')}
3 0 obj <</Font<</F1 5 0 R/F2 6 0 R>>>> endobj
4 0 obj <</Length ${content.length}>> stream
${content}
endstream endobj
5 0 obj <</Type/Font/Subtype/Type1/BaseFont/Helvetica>> endobj
6 0 obj <</Type/Font/Subtype/Type0/BaseFont/HeiseiMin-W3/Encoding/UniJIS-UCS2-H/DescendantFonts[7 0 R]>> endobj
7 0 obj <</Type/Font/Subtype/CIDFontType0/BaseFont/HeiseiMin-W3/FontDescriptor 8 0 R
/CIDSystemInfo<</Registry(Adobe)/Ordering(Japan1)/Supplement 2>>>> endobj
8 0 obj <</Type/FontDescriptor/FontName/HeiseiMin-W3/Flags 6>> endobj
trailer <</Root 1 0 R>>
%%EOF`);
}

const zipOf = (files: Record<string, string>) =>
  Buffer.from(zipSync(Object.fromEntries(Object.entries(files).map(([name, xml]) => [name, strToU8(xml)]))));
const OPEN_XML = 'http://schemas.openxmlformats.org';

/** A Word file. A string is a paragraph, and a list of rows is a table. */
export function docxOf(...blocks: (string | string[][])[]): Buffer {
  const paragraph = (text) => `<w:p><w:r><w:t>${text}</w:t></w:r></w:p>`;
  const row = (cells) => `<w:tr>${cells.map((cell) => `<w:tc>${paragraph(cell)}</w:tc>`).join('')}</w:tr>`;
  const body = blocks.map((block) =>
    typeof block === 'string' ? paragraph(block) : `<w:tbl>${block.map(row).join('')}</w:tbl>`,
  );
  return zipOf({
    'word/document.xml': `<w:document xmlns:w="${OPEN_XML}/wordprocessingml/2006/main"><w:body>${body.join('')}</w:body></w:document>`,
  });
}

/** An Excel file. A cell is a text, `{ number }` as it is stored, `{ date }` in days since 1900, or its own `{ type, xml }`. */
export function xlsxOf(
  sheets: Record<string, (string | { number?: string; date?: number; type?: string; xml?: string })[][]>,
): Buffer {
  const cell = (value, place) =>
    typeof value === 'string'
      ? `<c r="${place}" t="inlineStr"><is><t>${value}</t></is></c>`
      : value.xml
        ? `<c r="${place}" t="${value.type ?? 'n'}">${value.xml}</c>`
        : `<c r="${place}" s="${value.date ? 1 : 0}"><v>${value.date ?? value.number}</v></c>`;
  const row = (cells, index) =>
    `<row r="${index + 1}">${cells.map((value, column) => cell(value, `${'ABCDEFGH'[column]}${index + 1}`)).join('')}</row>`;
  const names = Object.keys(sheets);
  const relations = `${OPEN_XML}/officeDocument/2006/relationships`;
  return zipOf({
    'xl/workbook.xml': `<workbook xmlns:r="${relations}"><sheets>${names.map((name, index) => `<sheet name="${name}" sheetId="${index + 1}" r:id="s${index}"/>`).join('')}</sheets></workbook>`,
    'xl/_rels/workbook.xml.rels': `<Relationships><Relationship Id="t" Type="${relations}/styles" Target="styles.xml"/>${names.map((_, index) => `<Relationship Id="s${index}" Type="${relations}/worksheet" Target="worksheets/sheet${index}.xml"/>`).join('')}</Relationships>`,
    'xl/styles.xml': '<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>',
    ...Object.fromEntries(
      names.map((name, index) => [
        `xl/worksheets/sheet${index}.xml`,
        `<worksheet><sheetData>${sheets[name].map(row).join('')}</sheetData></worksheet>`,
      ]),
    ),
  });
}

/** One of the MCP project's own servers. */
export function referenceServer(name: 'everything' | 'filesystem', ...args: string[]) {
  const script = resolve(`node_modules/@modelcontextprotocol/server-${name}/dist/index.js`);
  return { command: process.execPath, args: [script, ...args] };
}
