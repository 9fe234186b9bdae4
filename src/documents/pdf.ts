import { messageOf, PerdureError } from '../protocol/errors.js';

/** The text of a PDF, with a blank line between pages. A scan has none, and gives `''`. */
export async function pdfToText(bytes: Uint8Array): Promise<string> {
  const { extractText, getDocumentProxy } = await import('unpdf');
  // The parser empties the array that it is given, and prints its warnings unless told not to.
  const opening = getDocumentProxy(new Uint8Array(bytes), { verbosity: 0 });
  try {
    const { text: pages } = await extractText(await opening);
    return pages.join('\n\n').trim();
  } catch (cause) {
    throw new PerdureError('invalid', `The PDF cannot be read: ${messageOf(cause).replace(/\.$/, '')}.`, { cause });
  } finally {
    await opening.then((pdf) => pdf.destroy()).catch(() => {});
  }
}
