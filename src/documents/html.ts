import type { HtmlToTextOptions } from 'html-to-text';

/** Deeper markup would overflow the stack. */
const MAX_DEPTH = 300;

/** The readable text of a page. Links keep their addresses only if the page's own `url` is given. */
export async function htmlToText(html: string, url?: string): Promise<string> {
  const { convert } = await import('html-to-text');
  const keepCase = { uppercase: false };
  const pathRewrite = (href: string): string => URL.parse(href, url)?.href ?? href;
  const options: HtmlToTextOptions = {
    wordwrap: false,
    limits: { maxDepth: MAX_DEPTH, maxInputLength: Infinity },
    formatters: {
      // Columns padded to one width would multiply a table's size by its longest cell.
      cell(element, walk, builder) {
        if (element.parent?.children.find(({ type }) => type === 'tag') !== element) builder.addInline(' | ');
        walk(element.children, builder);
      },
    },
    selectors: [
      { selector: 'a', options: { ignoreHref: !url, hideLinkHrefIfSameAsText: true, pathRewrite } },
      { selector: 'tr', format: 'block', options: { leadingLineBreaks: 1, trailingLineBreaks: 1 } },
      { selector: 'title', format: 'block' },
      ...['td', 'th'].map((selector) => ({ selector, format: 'cell' })),
      ...['h1', 'h2', 'h3', 'h4', 'h5', 'h6'].map((selector) => ({ selector, options: keepCase })),
      ...['img', 'svg', 'template', 'iframe'].map((selector) => ({ selector, format: 'skip' })),
    ],
  };
  return convert(html, options).trim();
}
