// Reads one page of a PDF: its text, and what people have filled in or written on it.
import type { PDFPageProxy } from 'unpdf/pdfjs';

type TextItem = Extract<Awaited<ReturnType<PDFPageProxy['getTextContent']>>['items'][number], { str: string }>;

/** The fields of pdf.js's annotations that we read. It gives them no type. */
interface Annotation {
  subtype: string;
  rect: number[];
  hidden?: boolean;
  fieldName?: string;
  alternativeText?: string;
  fieldValue?: string | string[] | null;
  /** The choices of a list, whose value is an `exportValue`. */
  options?: { exportValue: string; displayValue: string }[];
  contentsObj?: { str: string };
}

export interface PdfPage {
  text: string;
  /** A line for each form field that has a value, and for each comment. */
  annotations: string[];
  /** The kind and place of each form field, comment, stamp, strike-out or the like. */
  marks: string[];
}

/** The width of a character of small print, so that a cell's text seldom reaches the next column. */
const POINTS_PER_COLUMN = 4;
/** A page can place text at any distance. */
const MAX_COLUMN = 300;

export async function readPage(page: PDFPageProxy): Promise<PdfPage> {
  const lines: TextItem[][] = [[]];
  let margin = Infinity;
  for (const item of (await page.getTextContent()).items) {
    if (!('str' in item)) continue;
    lines.at(-1)?.push(item);
    if (item.str.trim()) margin = Math.min(margin, item.transform[4]);
    if (item.hasEOL) lines.push([]);
  }
  // A pop-up repeats the comment that it belongs to.
  const shown = ((await page.getAnnotations()) as Annotation[]).filter(
    ({ subtype, hidden }) => !hidden && subtype !== 'Link' && subtype !== 'Popup',
  );
  return {
    text: lines
      .map((line) => lineText(line, margin))
      .join('\n')
      .replace(/^\s*\n/, '')
      .trimEnd(),
    // Each button of a radio group has the group's value.
    annotations: [...new Set(shown.flatMap(annotationText))],
    marks: shown.map(({ subtype, rect }) => `${subtype} ${rect}`),
  };
}

/** A table's cells are padded to their place on the page. Otherwise an empty cell would shift the rest of its row. */
function lineText(items: TextItem[], margin: number): string {
  const columnOf = ({ transform }: TextItem): number =>
    Math.min(Math.round((transform[4] - margin) / POINTS_PER_COLUMN), MAX_COLUMN);
  const words = items.filter(({ str }) => str.trim());
  const afterGaps = new Set(words.filter((item, index) => index > 0 && isApart(words[index - 1] as TextItem, item)));
  let line = '';
  for (const item of items) {
    if (afterGaps.has(item)) line = `${line.trimEnd()}  `.padEnd(columnOf(item));
    else if (afterGaps.size > 0 && item === words[0]) line = ' '.repeat(columnOf(item));
    line += item.str;
  }
  return line;
}

/** Whether two pieces of upright text have more room between them than justified words do. */
function isApart(left: TextItem, right: TextItem): boolean {
  const isUpright = right.transform[1] === 0;
  return isUpright && right.transform[4] - (left.transform[4] + left.width) > 1.5 * right.height;
}

function annotationText(annotation: Annotation): string[] {
  const { subtype, fieldName, alternativeText, fieldValue, options, contentsObj } = annotation;
  if (subtype !== 'Widget') return contentsObj?.str ? [`[Comment] ${contentsObj.str}`] : [];
  const shownFor = (value: string): string =>
    options?.find(({ exportValue }) => exportValue === value)?.displayValue ?? value;
  const value = [fieldValue ?? []].flat().map(shownFor).join(', ');
  return value ? [`[Form field] ${alternativeText || fieldName}: ${value}`] : [];
}
