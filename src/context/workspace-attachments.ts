import { excerpt, type Part } from '../protocol/content.js';
import { formatBytes } from '../protocol/workspace.js';
import { attachmentPaths } from '../workspace/attachments.js';
import { inspectMedia } from './media.js';

/** About 8,000 tokens of a table. */
const MAX_INLINE_BYTES = 24_000;

/**
 * For an agent with a workspace: says where each attachment is. The note replaces a large data file, which would only
 * fill the context, and a file that no model can read.
 */
export function referToWorkspace(content: Part[]): Part[] {
  const paths = attachmentPaths(content.filter((part) => part.type !== 'text'));
  return content.flatMap((part): Part | Part[] => {
    if (part.type === 'text') return part;
    const path = paths.shift() as string;
    const size = Buffer.byteLength(part.data, 'base64');
    const isInline =
      part.type === 'image' ||
      part.mediaType === 'application/pdf' ||
      (size <= MAX_INLINE_BYTES && inspectMedia(part).bound > 0);
    const file = part.name ? `"${excerpt(part.name, 200)}"` : `(${excerpt(part.mediaType, 100)})`;
    const text = `[The attached file ${file}, of ${formatBytes(size)}, is in your workspace as "${path}".]`;
    return [{ type: 'text', text }, ...(isInline ? [{ ...part, name: path }] : [])];
  });
}
