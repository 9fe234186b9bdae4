import { z } from 'zod';

export type HeaderValues = Record<string, string>;

/** Checked here, since `fetch` would quote a bad value in its error. */
export const headerValueOption = z
  .string()
  .trim()
  .regex(/^[\t\x20-\x7e]*$/, 'must be one line of ASCII');

export const headersOption = z.record(z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/), headerValueOption);

const CREDENTIAL_HEADER = /auth|key|token|secret|cookie|password|session|signature/i;
const PUBLIC_HEADER = /^(accept.*|content-type|user-agent|.*version)$/i;
/** Shorter values, such as a tenant's name, would match ordinary text. */
const MIN_SECRET_LENGTH = 8;

/** Takes the values of configured headers out of text from a server, which may echo them. */
export function redact(text: string, headers: HeaderValues): string {
  return Object.entries(headers)
    .flatMap(([name, value]) => secretsIn(name, value))
    .flatMap((secret) => [secret, JSON.stringify(secret).slice(1, -1), encodeURIComponent(secret)])
    .reduce((rest, secret) => rest.replaceAll(secret, '[redacted]'), text);
}

function secretsIn(name: string, value: string): string[] {
  if (!value || PUBLIC_HEADER.test(name)) return [];
  if (!CREDENTIAL_HEADER.test(name)) return value.length < MIN_SECRET_LENGTH ? [] : [value];
  // A token may come back without its scheme, and a cookie without its name.
  const pieces = value.split(/[\s;=]+/).filter((piece) => piece.length >= MIN_SECRET_LENGTH);
  return value.length > 3 ? [value, ...pieces] : [];
}
