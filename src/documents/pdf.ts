import { createHash } from 'node:crypto';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { type PdfPage, readPage } from './pdf-page.js';

/** A scanner's stamp, a fax header or a page number is shorter than this. */
const MIN_PAGE_CHARACTERS = 200;
/** Streams of metadata, indexes and fonts, which may hold the time of the export. */
const CHANGES_WITH_EXPORT = /\/Type\s*\/(Metadata|XRef|ObjStm)\b|\/(Length1|Type1C|CIDFontType0C|OpenType)\b/;

export interface PdfText {
  /** It has a blank line between pages, and a note on each that may be a scan. If no page has text, it is empty. */
  text: string;
  mayHaveScans: boolean;
  /** It has an image, an annotation or a page without text, so a model that sees it may learn more than from `text`. */
  hasMoreThanText: boolean;
  /** A hash of what its pages draw, including shapes and images. */
  drawingDigest?: string;
}

export async function readPdf(bytes: Buffer): Promise<PdfText> {
  const pages = await readPages(bytes);
  if (!pages.some(({ text, annotations }) => text || annotations.length))
    return { text: '', mayHaveScans: true, hasMoreThanText: true };
  const source = bytes.toString('latin1');
  // Finding each image's page would mean decoding it. An image's dictionary is never compressed or encrypted.
  const hasImages = /\/Subtype\s*\/Image\b/.test(source);
  const mayBeScan = ({ text }: PdfPage): boolean =>
    !text || (hasImages && text.replace(/ +/g, ' ').length < MIN_PAGE_CHARACTERS);
  const texts = pages.map((page, index) => {
    const note = mayBeScan(page) && `[Page ${index + 1} may be a scan, whose text was not read.]`;
    return [page.text, ...page.annotations, note].filter(Boolean).join('\n');
  });
  return {
    text: texts.join('\n\n'),
    mayHaveScans: pages.some(mayBeScan),
    drawingDigest: digestDrawing(source, pages),
    hasMoreThanText: hasImages || pages.some(({ text, marks }) => !text || marks.length > 0),
  };
}

/** Hashes the file's streams as they are stored, which needs no decoding, and where its annotations are. */
function digestDrawing(source: string, pages: PdfPage[]): string {
  const hash = createHash('sha256').update(JSON.stringify(pages.map(({ marks }) => marks)));
  for (const section of source.split('endstream')) {
    const start = section.search(/>>\s*stream/);
    const dictionary = section.slice(section.lastIndexOf('obj', start), start);
    if (start >= 0 && !CHANGES_WITH_EXPORT.test(dictionary)) hash.update(section.slice(start), 'latin1');
  }
  return hash.digest('base64url');
}

async function readPages(bytes: Buffer): Promise<PdfPage[]> {
  const { getDocumentProxy } = await import('unpdf');
  // The parser empties the array that it is given, and prints its warnings unless told not to.
  const options = { verbosity: 0, cMapUrl: cMapFolder(), cMapPacked: true };
  const pdf = await getDocumentProxy(new Uint8Array(bytes), options).catch((error: Error) => {
    throw error.name === 'PasswordException' ? new Error('it needs a password; save a copy without one') : error;
  });
  try {
    return await Promise.all(Array.from({ length: pdf.numPages }, (_, index) => pdf.getPage(index + 1).then(readPage)));
  } finally {
    await pdf.destroy();
  }
}

/** Adobe's character maps, which the build copies. Without them the parser drops the text of most CJK fonts. */
function cMapFolder(): string {
  return `${join(createRequire(import.meta.url).resolve('perdure/package.json'), '../dist/cmaps')}/`;
}
