// The official clients. Each is imported on first use, since loading one takes longer than many steps.
import type { OpenAI } from 'openai';
import type { Endpoint } from './endpoint.js';
import { ProviderFault } from './errors.js';
import type { Fetch } from './options.js';

export interface Client {
  post(
    path: string,
    options: { body: Uint8Array; headers: Record<string, string>; signal: AbortSignal },
  ): { asResponse(): Promise<Response> };
}

interface ClientOptions {
  endpoint: Endpoint;
  key: string | undefined;
  fetch: Fetch | undefined;
  maxRetries: number;
  timeout: number;
}

export async function loadOpenAI(): Promise<(options: ClientOptions) => OpenAI> {
  const { OpenAI } = await import('openai');
  class Sdk extends OpenAI {
    protected override makeStatusError = keepFault;
  }
  return (options) => {
    // The account's ids, which the SDK reads from the environment, go only where its key may go.
    const account = options.endpoint.keyVariable ? {} : { organization: null, project: null };
    return new Sdk({ ...sdkOptions(options), ...account });
  };
}

export async function loadAnthropic(): Promise<(options: ClientOptions) => Client> {
  const { Anthropic } = await import('@anthropic-ai/sdk');
  class Sdk extends Anthropic {
    protected override makeStatusError = keepFault;
  }
  return (options) => new Sdk({ ...sdkOptions(options), openTelemetry: false });
}

interface SdkOptions extends Omit<ClientOptions, 'endpoint' | 'key'> {
  apiKey: string;
  baseURL: string;
  defaultHeaders: Record<string, string | null>;
}

function sdkOptions({ endpoint, key, ...options }: ClientOptions): SdkOptions {
  // Given no key, an SDK throws or looks for one elsewhere. A null header keeps the stand-in off the wire.
  const unsigned = key ? undefined : { authorization: null, 'x-api-key': null };
  const defaultHeaders = { ...unsigned, ...endpoint.headers };
  return { ...options, apiKey: key ?? 'none', baseURL: endpoint.baseURL, defaultHeaders };
}

/** The SDKs' own errors keep only the part of a body where their vendor puts the message. */
function keepFault(
  ...[status, json, text, headers]: [number, unknown, string | undefined, Headers, ...unknown[]]
): never {
  throw new ProviderFault(json ?? text, { status, headers });
}

/** The SDKs wrap a failed connection in an error that does not say why. */
export function rootCause(error: unknown): unknown {
  return error instanceof Error && error.cause ? rootCause(error.cause) : error;
}
