// How users' values become the JSON that the journal holds.
import { createHash } from 'node:crypto';
import { configure } from 'safe-stable-stringify';
import { isTooDeep, type Json, MAX_CONTENT_BYTES, MAX_NESTING } from '../protocol/content.js';
import { PerdureError } from '../protocol/errors.js';

// It stops one level past the limit, which is enough to see that the value is too deep.
const inGivenOrder = configure({ deterministic: false, maximumDepth: MAX_NESTING + 1 });
const inSortedOrder = configure({ deterministic: true });

function replacer(this: unknown, key: string, value: unknown): unknown {
  // By now a Buffer has turned itself into an array of numbers, so look at the original.
  const original = (this as Record<string, unknown>)[key];
  if (original instanceof Uint8Array) return Buffer.from(original).toString('base64');
  if (typeof value === 'bigint') return value.toString();
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set) return [...value];
  if (value instanceof Error) return { name: value.name, message: value.message };
  return value;
}

/** Also keeps what JSON would turn into `null` or `{}`. It is separate from `replacer`, on which stored digests depend. */
function storingReplacer(this: unknown, key: string, given: unknown): unknown {
  const value = replacer.call(this, key, given);
  if (typeof value === 'number') return Number.isFinite(value) ? value : String(value);
  if (value instanceof ArrayBuffer) return Buffer.from(value).toString('base64');
  const className = classNameOf(value);
  return className && !Object.keys(value as object).length ? `[${className}, which has no JSON form]` : value;
}

/** Returns undefined for anything but an instance of a class. */
function classNameOf(value: unknown): string | undefined {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return undefined;
  const prototype = Object.getPrototypeOf(value);
  const isPlain = prototype === null || Object.getPrototypeOf(prototype) === null;
  return isPlain ? undefined : prototype.constructor?.name || 'object';
}

function stringify(subject: string, value: unknown): string {
  const text = inGivenOrder(value, storingReplacer) ?? 'null';
  if (!isTooDeep(text)) return text;
  throw new PerdureError(
    'too_large',
    `${subject} is nested more than ${MAX_NESTING} deep: flatten it, or pass it as text.`,
  );
}

/** Any value as JSON text: `undefined` as null, BigInt as digits in a string, bytes as base64, a cycle as a mark. */
export function encode(subject: string, value: unknown): string {
  const text = typeof value === 'string' ? JSON.stringify(value) : stringify(subject, value);
  const bytes = Buffer.byteLength(typeof value === 'string' ? value : text);
  if (bytes <= MAX_CONTENT_BYTES) return text;
  const megabytes = (size: number): number => Math.ceil(size / 2 ** 20);
  throw new PerdureError(
    'too_large',
    `${subject} is ${megabytes(bytes)} MB and the limit is ${megabytes(MAX_CONTENT_BYTES)} MB, counting files in base64: store it elsewhere and pass a reference.`,
  );
}

export function toJson(subject: string, value: unknown): Json {
  return JSON.parse(encode(subject, value));
}

/** For a value that the user's code gets back later, and expects to be the same. A `toJSON`, such as a date's, is obeyed. */
export function toPlainJson(subject: string, value: unknown): Json {
  inGivenOrder(value, (key, inner) => {
    const isCode = typeof inner === 'function' || typeof inner === 'symbol';
    const isNotFinite = typeof inner === 'number' && !Number.isFinite(inner);
    const className = classNameOf(inner);
    if (!isCode && !isNotFinite && !className) return inner;
    const found = className ? `an instance of ${className}` : isCode ? `a ${typeof inner}` : String(inner);
    const place = key && ` (in "${key}")`;
    const fix = 'pass plain data, such as an id by which a tool can look the rest up';
    throw new PerdureError('invalid', `${subject} is stored as JSON, so it cannot contain ${found}${place}: ${fix}.`);
  });
  return toJson(subject, value);
}

/** The same for values that differ only in the order of their keys. */
export function digest(value: unknown): string {
  return createHash('sha256')
    .update(inSortedOrder(value, replacer) ?? '')
    .digest('base64url');
}
