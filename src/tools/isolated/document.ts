// A program: prints the text of the PDF or HTML on its standard input. Its arguments are the format and the page's URL.
import { buffer } from 'node:stream/consumers';
import { htmlToText } from '../../documents/html.js';
import { pdfToText } from '../../documents/pdf.js';
import { messageOf } from '../../protocol/errors.js';
import { startWatchdog } from './watchdog.js';

startWatchdog(2 ** 30);

const [format, url] = process.argv.slice(2);
const bytes = await buffer(process.stdin);
try {
  process.stdout.write(format === 'pdf' ? await pdfToText(bytes) : await htmlToText(bytes.toString(), url));
} catch (error) {
  process.stderr.write(messageOf(error));
  process.exitCode = 1;
}
