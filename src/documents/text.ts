import { isUtf8 } from 'node:buffer';
import { legacyHookDecode, normalizeEncoding } from '@exodus/bytes/encoding.js';

/** Text as people save it. A byte order mark decides, then a declared `charset`, then UTF-8 or else Windows-1252. */
export function decodeText(bytes: Uint8Array, charset = ''): string {
  return legacyHookDecode(bytes, normalizeEncoding(charset) ?? (isUtf8(bytes) ? 'utf-8' : 'windows-1252'));
}
