import { createRequire } from 'node:module';
import { join } from 'node:path';

/** A scanner's stamp, a fax header or a page number is shorter than this. */
const MIN_PAGE_CHARACTERS = 200;

export interface PdfText {
  /** It has a blank line between pages, and a note on each that may be a scan. If no page has text, it is empty. */
  text: string;
  /** The share of the pages that may be scans, from 0 to 1. */
  scannedShare: number;
}

export async function readPdf(bytes: Buffer): Promise<PdfText> {
  const { extractText, getDocumentProxy } = await import('unpdf');
  // The parser empties the array that it is given, and prints its warnings unless told not to.
  const pdf = await getDocumentProxy(new Uint8Array(bytes), { verbosity: 0, cMapUrl: cMapFolder(), cMapPacked: true });
  try {
    const pages = (await extractText(pdf)).text.map((page) => page.trim());
    if (!pages.some(Boolean)) return { text: '', scannedShare: 1 };
    // Finding each image's page would mean decoding it. An image's dictionary is never compressed or encrypted.
    const hasImages = /\/Subtype\s*\/Image\b/.test(bytes.toString('latin1'));
    const mayBeScan = (text: string): boolean => !text || (hasImages && text.length < MIN_PAGE_CHARACTERS);
    const noted = pages.map((text, index) =>
      mayBeScan(text) ? `${text}\n[Page ${index + 1} may be a scan, whose text was not read.]`.trim() : text,
    );
    return { text: noted.join('\n\n'), scannedShare: pages.filter(mayBeScan).length / pages.length };
  } finally {
    await pdf.destroy();
  }
}

/** Adobe's character maps, which the build copies. Without them the parser drops the text of most CJK fonts. */
function cMapFolder(): string {
  return `${join(createRequire(import.meta.url).resolve('perdure/package.json'), '../dist/cmaps')}/`;
}
