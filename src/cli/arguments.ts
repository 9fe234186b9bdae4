// Parsers for option values. Commander puts the option's name before their messages.

import { InvalidArgumentError } from 'commander';
import type { Json } from '../protocol/content.js';
import { isPerdureError } from '../protocol/errors.js';
import { parseJson } from '../protocol/parse-json.js';

export function wholeNumber(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError('Expected a whole number.');
  return Number(text);
}

export function positiveInteger(text: string): number {
  if (!wholeNumber(text)) throw new InvalidArgumentError('Expected 1 or more.');
  return Number(text);
}

export function dollars(text: string): number {
  if (!/^(\d+\.?\d*|\.\d+)$/.test(text)) throw new InvalidArgumentError('Expected an amount in USD, such as 0.50.');
  return Number(text);
}

export function share(text: string): number {
  const [, amount, percent] = /^(\d+\.?\d*|\.\d+)(%?)$/.exec(text) ?? [];
  const value = Number(percent ? `${amount}e-2` : amount);
  if (!(value <= 1)) throw new InvalidArgumentError('Expected a fraction from 0 to 1, such as 0.9 or 90%.');
  return value;
}

export function json(text: string): Json {
  try {
    return parseJson(text);
  } catch (error) {
    if (isPerdureError(error)) throw new InvalidArgumentError(error.message);
    throw new InvalidArgumentError(`Give JSON, such as '{"amount": 20}'.`);
  }
}

export function repeated(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}
