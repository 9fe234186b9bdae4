import type { CallToolResult, ContentBlock } from '@modelcontextprotocol/sdk/types.js';
import { ToolError } from '../../agent/tool.js';
import { type Part, simplify, textOf, textParts } from '../../protocol/content.js';
import { asImage, isPdf } from '../readable.js';

/** A server's result, as a tool's output. */
export function outputOf(
  { content, structuredContent, isError }: CallToolResult,
  redact: (text: string) => string,
): string | Part[] {
  // Where there is content, the protocol has it repeat the structured form.
  const given = content.length ? content.map(partOf) : textParts(JSON.stringify(structuredContent) ?? '');
  const parts = given.map((part) => (part.type === 'text' ? { ...part, text: redact(part.text) } : part));
  if (isError) throw new ToolError(textOf(parts) || 'The tool failed, and gave no reason.');
  return simplify(parts);
}

function partOf(block: ContentBlock): Part {
  switch (block.type) {
    case 'text':
      return { type: 'text', text: block.text };
    case 'image':
    case 'audio':
      return mediaOf(block.data, block.mimeType);
    case 'resource_link':
      return { type: 'text', text: `${block.name}: ${block.uri} ${block.description ?? ''}`.trim() };
    case 'resource':
      return 'text' in block.resource
        ? { type: 'text', text: block.resource.text }
        : mediaOf(block.resource.blob, block.resource.mimeType);
  }
}

/** Media that providers refuse would fail every later request of the run, so it is only mentioned. */
function mediaOf(data: string, mediaType = 'binary data'): Part {
  const bytes = Buffer.from(data, 'base64');
  if (isPdf(bytes)) return { type: 'file', mediaType: 'application/pdf', data };
  if (/^text\/|json$|xml$/.test(mediaType)) return { type: 'text', text: bytes.toString() };
  return asImage(bytes) ?? { type: 'text', text: `[${bytes.length} bytes of ${mediaType}, which cannot be shown.]` };
}
