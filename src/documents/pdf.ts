import { createHash, type Hash } from 'node:crypto';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { type PdfPage, readPage } from './pdf-page.js';

/** A scanner's stamp, a fax header or a page number is shorter than this. */
const MIN_PAGE_CHARACTERS = 200;

export interface PdfText {
  /** It has a blank line between pages, and a note on each that may be a scan. If no page has text, it is empty. */
  text: string;
  mayHaveScans: boolean;
  /** It has an image, an annotation or a page without text, so a model that sees it may learn more than from `text`. */
  hasMoreThanText: boolean;
  /** A hash of its images' data, if it has any. */
  imagesDigest?: string;
}

export async function readPdf(bytes: Buffer): Promise<PdfText> {
  const pages = await readPages(bytes);
  if (!pages.some(({ text, annotations }) => text || annotations.length))
    return { text: '', mayHaveScans: true, hasMoreThanText: true };
  const imagesDigest = digestImages(bytes);
  // Finding each image's page would mean decoding it.
  const hasImages = imagesDigest !== undefined;
  const mayBeScan = ({ text }: PdfPage): boolean =>
    !text || (hasImages && text.replace(/ +/g, ' ').length < MIN_PAGE_CHARACTERS);
  const texts = pages.map((page, index) => {
    const note = mayBeScan(page) && `[Page ${index + 1} may be a scan, whose text was not read.]`;
    return [page.text, ...page.annotations, note].filter(Boolean).join('\n');
  });
  return {
    text: texts.join('\n\n'),
    mayHaveScans: pages.some(mayBeScan),
    imagesDigest,
    hasMoreThanText: hasImages || pages.some(({ text, isAnnotated }) => !text || isAnnotated),
  };
}

/** An image's dictionary is never compressed or encrypted, and its data follows it. */
function digestImages(bytes: Buffer): string | undefined {
  const source = bytes.toString('latin1');
  const image = /\/Subtype\s*\/Image\b/g;
  let hash: Hash | undefined;
  for (let found = image.exec(source); found; found = image.exec(source)) {
    const end = source.indexOf('endstream', found.index);
    image.lastIndex = end < 0 ? source.length : end;
    hash ??= createHash('sha256');
    hash.update(bytes.subarray(source.indexOf('stream', found.index), image.lastIndex));
  }
  return hash?.digest('base64url');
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
