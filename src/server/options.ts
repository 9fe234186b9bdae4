import type { Logger } from 'pino';
import { z } from 'zod';
import type { Client } from '../client/index.js';
import type { Duration } from '../protocol/duration.js';
import { durationOption, functionOption, labelOption } from '../protocol/options.js';
import type { Caller } from './caller.js';

export interface JwtOptions {
  jwksUrl: string;
  issuer: string;
  audience: string;
  /** The claim that names the tenant. Default: `tenant`. */
  tenantClaim?: string;
  /** For tokens with no such claim: they all belong to this tenant. */
  tenant?: string;
}

export interface ServerLimits {
  /** Default: 1 MiB. */
  bodyBytes?: number;
  /** For each tenant, in each server process. Default: 3,000. */
  requestsPerMinute?: number;
  /** For each tenant, in each server process. Default: 1,000. */
  openStreams?: number;
  /** Unfinished runs for each tenant, across all servers. Default: 1,000. */
  activeRuns?: number;
}

export interface HandlerOptions {
  /** From `connect()`. It is left open. */
  client: Client;
  /** Where the handler is mounted, such as `/agents`. Default: the root. */
  basePath?: string;
  /** Accept JWTs as well as keys. */
  jwt?: JwtOptions;
  /** Accept bearer tokens of your own. Give nothing to pass a token on to the keys and `jwt`. */
  authenticate?(token: string): Caller | undefined | Promise<Caller | undefined>;
  limits?: ServerLimits;
  /** How long a chat request waits for its answer before it gives 202. Default: `'25s'`, inside most proxies' limits. */
  chatTimeout?: Duration;
  /** How often an open stream's credential is checked again. Default: `'30s'`. */
  recheckEvery?: Duration;
  /** Origins whose pages may call the API. Default: none but the server's own. */
  origins?: string[];
  /** The namespace's page in Temporal's UI, such as `http://localhost:8233/namespaces/default`, for the console's links. */
  temporalUi?: string;
  /** Told of faults, whose details callers never see. Default: JSON lines on standard error. */
  logger?: Pick<Logger, 'error'>;
}

const webAddress = z.url({ protocol: /^https?$/, error: 'expected an http or https URL' });
const count = z.int().positive();
const interval = durationOption.pipe(z.number().positive().max(86_400_000));

export const handlerOptions = z.strictObject({
  client: z.custom<Client>((value) => typeof Object(value).limited === 'function', 'expected what connect() gives'),
  basePath: z
    .string()
    .regex(/^(\/[\w.-]+)*$/, 'expected a path such as "/agents"')
    .default(''),
  jwt: z
    .strictObject({
      jwksUrl: webAddress,
      issuer: z.string('name the issuer that tokens must have').min(1),
      audience: z.string('name the audience that tokens must have').min(1),
      tenantClaim: z.string().min(1).default('tenant'),
      tenant: labelOption.optional(),
    })
    .optional(),
  authenticate: functionOption<NonNullable<HandlerOptions['authenticate']>>().optional(),
  limits: z
    .strictObject({
      bodyBytes: count.default(2 ** 20),
      requestsPerMinute: count.default(3000),
      openStreams: count.default(1000),
      activeRuns: count.default(1000),
    })
    .prefault({}),
  chatTimeout: interval.prefault('25s'),
  recheckEvery: interval.prefault('30s'),
  origins: z.array(webAddress.transform((url) => new URL(url).origin)).default([]),
  temporalUi: webAddress.optional(),
  logger: z.custom<HandlerOptions['logger']>().optional(),
});

export type Settings = z.output<typeof handlerOptions>;
