// The binary formats whose text can be read.
import { messageOf, PerdureError } from '../protocol/errors.js';
import { excelToText, wordToText } from './office.js';
import { readPdf } from './pdf.js';

export type DocumentFormat = 'PDF' | 'Word file' | 'Excel file';

const CONVERTERS: Record<DocumentFormat, (bytes: Buffer) => Promise<string>> = {
  PDF: async (bytes) => (await readPdf(bytes)).text,
  'Word file': wordToText,
  'Excel file': excelToText,
};

export function detectFormat(bytes: Buffer): DocumentFormat | undefined {
  if (bytes.toString('latin1', 0, 5) === '%PDF-') return 'PDF';
  if (bytes.toString('latin1', 0, 4) !== 'PK\x03\x04') return undefined;
  // A zip archive ends with the names of its files. The last match is used, since one document may embed another.
  const [word, excel] = [bytes.lastIndexOf('word/document'), bytes.lastIndexOf('xl/workbook')];
  if (word === excel) return undefined;
  return word > excel ? 'Word file' : 'Excel file';
}

export function documentToText(format: DocumentFormat, bytes: Buffer): Promise<string> {
  return CONVERTERS[format](bytes).catch((cause: unknown) => {
    throw unreadable(format, cause);
  });
}

export function unreadable(format: DocumentFormat, cause: unknown): PerdureError {
  const reason = messageOf(cause).replace(/\.$/, '');
  return new PerdureError('invalid', `The ${format} cannot be read: ${reason}.`, { cause });
}
