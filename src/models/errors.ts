import { excerpt } from '../protocol/content.js';
import { ModelError, type ModelErrorCode } from '../protocol/model.js';
import { type Endpoint, howToSetKey } from './endpoint.js';
import { type Fields, isFields } from './json.js';

/** What a provider said went wrong, in an error response or inside a 200, before it is sorted. */
export class ProviderFault extends Error {
  constructor(
    readonly body: unknown,
    readonly response?: { status: number; headers: Headers },
  ) {
    super('The provider reported an error.');
  }
}

/** A request that the provider would not take. */
export class Refusal extends ModelError {
  constructor(
    message: string,
    /** The provider's own, without the host and the model id that the message adds. */
    readonly wording: string,
  ) {
    super('invalid_request', message);
  }
}

export interface Attempt {
  endpoint: Endpoint;
  key: string | undefined;
  /** The provider had begun its reply. */
  begun: boolean;
}

const NO_CREDIT =
  /insufficient_quota|spend_limit_reached|billing_(error|hard_limit|not_active)|credit balance is too low|insufficient (balance|credits)|all available credits|specified API usage limits/i;

// Narrow on purpose: rate limits also ask for a shorter prompt.
const OVERFLOW =
  /context_length_exceeded|context_window_exceeded|request_too_large|prompt is too long|input is too long|exceeds? (the )?(available |model's )?context (window|size|limit|length)|maximum (context|prompt|model) length|input token count.*exceeds the maximum|reduce the length of the messages|too large for model with|exceeded model token limit/i;

const BAD_KEY =
  /authentication_error|permission_error|invalid_api_key|(incorrect|invalid|valid) api.key|api.key (not valid|expired)/i;

const UNKNOWN_MODEL =
  /model_not_found|model_decommissioned|DeploymentNotFound|(invalid|unknown|not a valid) model|\bmodels?\b[^,;]{0,100}\b(not found|not exist)|not_found_error.*\bmodel: /i;

/** An error inside a 200 has no status, so its label must say that the request was at fault. */
const PERMANENT_LABEL = /invalid|bad_?request|not_found|unsupported|image|policy|content_filter/i;

export function sortFault({ body, response }: ProviderFault, attempt: Attempt): ModelError {
  const { wording, labels, statedStatus } = readFault(body);
  const status = response?.status ?? statedStatus;
  const code = codeOf({ status, labels, wording, retryHint: response?.headers.get('x-should-retry') });
  const { endpoint, begun } = attempt;
  const said = excerpt(redact(wording, attempt), 600).replace(/\.$/, '') || 'no reason given';
  const what = response ? `answered ${response.status}` : 'reported an error';
  const message = `${endpoint.host} ${what} for model "${endpoint.modelId}": ${said}.${fixFor(code, status, endpoint)}`;
  if (code === 'invalid_request' && !begun) return new Refusal(message, said);
  return new ModelError(code, message, {
    retryAfterMs: response && retryAfter(response.headers),
    billed: begun && code !== 'no_credit',
  });
}

/** A connection or a stream that failed, broke or stalled. */
export function unavailable(problem: string, attempt: Attempt): ModelError {
  const { host, modelId } = attempt.endpoint;
  const message = `The call to model "${modelId}" at ${host} failed: ${excerpt(redact(problem, attempt), 300)}.`;
  return new ModelError('provider_unavailable', message, { billed: attempt.begun });
}

interface Symptoms {
  status: number | undefined;
  labels: string;
  wording: string;
  retryHint: string | null | undefined;
}

function codeOf({ status, labels, wording, retryHint }: Symptoms): ModelErrorCode {
  const text = `${labels} ${wording}`;
  if (status === 402 || NO_CREDIT.test(text)) return 'no_credit';
  if (status === 413 || (status !== 429 && OVERFLOW.test(text))) return 'context_overflow';
  if (retryHint === 'true') return 'provider_unavailable';
  if (retryHint !== 'false' && status && isTransient(status)) return 'provider_unavailable';
  if (status === 401 || status === 403 || BAD_KEY.test(text)) return 'authentication_failed';
  if (UNKNOWN_MODEL.test(text)) return 'unknown_model';
  return status || PERMANENT_LABEL.test(labels) ? 'invalid_request' : 'provider_unavailable';
}

function isTransient(status: number): boolean {
  // 498 is Groq's "no capacity".
  return [408, 409, 429].includes(status) || status >= 498;
}

function fixFor(code: ModelErrorCode, status: number | undefined, endpoint: Endpoint): string {
  if (code === 'authentication_failed') return ` Check the key and what it may use: ${howToSetKey(endpoint)}.`;
  if (code === 'no_credit') return ' Add credit to the account, or raise its limit.';
  if (code === 'unknown_model') return ' Check the model id, and that the key may use it.';
  if (code !== 'invalid_request' || !status || (status >= 400 && status !== 404 && status !== 405)) return '';
  return ` Check baseURL${endpoint.vendor === 'openai' ? ", and whether the server needs api: 'chat'" : ''}.`;
}

/** Finds the message wherever this provider keeps it. */
function readFault(body: unknown): { wording: string; labels: string; statedStatus?: number } {
  const outer: unknown = Array.isArray(body) ? body[0] : body;
  if (!isFields(outer)) return { wording: String(outer ?? ''), labels: '' };
  const fault: Fields = isFields(outer.error) ? outer.error : outer;
  const upstream = isFields(fault.metadata) ? fault.metadata.raw : undefined;
  const detailCode = isFields(fault.details) ? fault.details.error_code : undefined;
  const wording = [fault.message ?? fault.error ?? fault.detail ?? fault, upstream]
    .filter(Boolean)
    .map((part) => (typeof part === 'string' ? part : JSON.stringify(part, withoutInput)));
  return {
    wording: wording.join(': '),
    labels: [fault.type, fault.code, fault.status, detailCode].filter((label) => typeof label === 'string').join(' '),
    statedStatus: [fault.status_code, fault.code, fault.status].map(Number).find((code) => code >= 400 && code < 600),
  };
}

/** Pydantic's errors quote the request, whose words say nothing of the fault and do not belong in a log. */
function withoutInput(key: string, value: unknown): unknown {
  return key === 'input' ? undefined : value;
}

function retryAfter(headers: Headers): number | undefined {
  const after = headers.get('retry-after') || 'none';
  const waits = [Number(headers.get('retry-after-ms') || 'none'), Number(after) * 1000, Date.parse(after) - Date.now()];
  const wait = waits.find(Number.isFinite);
  return wait === undefined ? undefined : Math.max(0, Math.ceil(wait));
}

/** Servers quote the credentials that they refuse. A very short value is no secret, and would match ordinary words. */
function redact(text: string, { key = '', endpoint }: Attempt): string {
  const secrets = [key, ...Object.values(endpoint.headers).map((value) => value.replace(/^(Bearer|Basic) /i, ''))];
  return secrets.reduce((rest, secret) => (secret.length > 5 ? rest.replaceAll(secret, '[redacted]') : rest), text);
}
