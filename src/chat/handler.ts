import { z } from 'zod';
import type { Client } from '../client/client.js';
import { titleOption } from '../client/session.js';
import { cursorOption, functionOption, labelOption, parseOptions } from '../protocol/options.js';
import { PRIORITIES, type Priority, type Scope } from '../protocol/run.js';
import { HttpError, toErrorResponse, toTextErrorResponse } from '../server/errors.js';
import { parseBody } from '../server/parse-body.js';
import { installedVersion, requestedVersion } from './ai-sdk-version.js';
import { Chat, listChats, type Participant } from './chat.js';
import { chatBody, chatIdOption } from './request.js';

/** Who is signed in. They see only the chats that have exactly this tenant and user. */
export interface ChatIdentity extends Scope {
  /** The permissions of the runs that they start. Default: none. */
  permissions?: string[];
  /** The `context` of the runs that they start. */
  context?: unknown;
  /** The priority of the runs that they start. Default: `'normal'`. */
  priority?: Priority;
  /** Shows them the model's reasoning, which may quote anything that a tool returned. Default: false. */
  reasoning?: boolean;
  /** Shows them every tool's input and output, and the text of errors, whatever `toClient` says. Default: false. */
  toolData?: boolean;
}

/** Options for `createChatHandler()`. */
export interface ChatHandlerOptions {
  /** The client that `connect()` returned. The handler does not close it. */
  client: Client;
  /** The name of the agent that replies. */
  agent: string;
  /** Where the handler is mounted. Default: `'/api/chat'`, as in `useChat`. */
  basePath?: string;
  /** Returns who is signed in, or `undefined` for a 401. It is called for every request. */
  authenticate(request: Request): ChatIdentity | null | undefined | Promise<ChatIdentity | null | undefined>;
  /**
   * `false` shows each reply only once it is complete and `verify` has accepted it, and sends no tool progress.
   * Default: true.
   */
  liveText?: boolean;
  /**
   * The largest request body, in bytes. `useChat` posts the whole conversation each time, including files. Default: 64
   * MiB.
   */
  maxBodyBytes?: number;
  /** Receives unexpected errors, whose details the browser never sees. Default: `console`. */
  logger?: { error(fields: { err: unknown }, message: string): void };
}

const handlerOptions = z.strictObject({
  client: z.custom<Client>(
    (value) => typeof Object(value).session === 'function',
    'expected a client from await connect()',
  ),
  agent: labelOption,
  basePath: z
    .string()
    .regex(/^(\/[^/?#]+)*\/?$/, 'expected a path such as "/api/chat"')
    .default('/api/chat')
    .transform((path) => path.replace(/\/$/, '')),
  authenticate: functionOption<ChatHandlerOptions['authenticate']>(),
  liveText: z.boolean().default(true),
  maxBodyBytes: z
    .int()
    .positive()
    .default(64 * 2 ** 20),
  logger: z.custom<NonNullable<ChatHandlerOptions['logger']>>().default(() => console),
});

type Config = z.output<typeof handlerOptions>;

const identity = z.object({
  tenant: labelOption.optional(),
  user: labelOption.optional(),
  permissions: z.array(z.string()).default([]),
  context: z.unknown().optional(),
  priority: z.enum(PRIORITIES).optional(),
  reasoning: z.boolean().default(false),
  toolData: z.boolean().default(false),
});

const page = z.object({ limit: z.coerce.number().int().min(1).max(1000).optional(), before: cursorOption.optional() });

/** Creates the backend for the AI SDK's `useChat`, as a function from a web `Request` to a `Response`. */
export function createChatHandler(options: ChatHandlerOptions): (request: Request) => Promise<Response> {
  const config = parseOptions('createChatHandler()', handlerOptions, options);
  const restricted = config.client.limited({ checkSessionPermissions: true });
  const defaultVersion = installedVersion();

  async function route(request: Request): Promise<Response> {
    const url = new URL(request.url);
    const [id, action, ...rest] = segmentsAfter(config.basePath, url.pathname);
    const participant = await authenticate(config, request);
    const client = restricted.as({ tenant: participant.tenant, user: participant.user });
    const chat = (chatId = id): Chat =>
      new Chat(client, participant, parseOptions("The chat's id", chatIdOption, chatId));
    const settings = { signal: request.signal, aiSdkVersion: requestedVersion(request) ?? defaultVersion };
    const noContent = (): Response => new Response(null, { status: 204 });

    const [runId, ...path] = rest;
    if (request.method === 'GET' && action === 'files' && runId) return chat().download(runId, path.join('/'));

    switch (`${request.method} /${[id === undefined ? id : ':id', action, ...rest].filter(Boolean).join('/')}`) {
      case 'POST /': {
        const body = parseOptions('The body', chatBody, await readJson(request, config.maxBodyBytes));
        return chat(body.id).post(body, { ...settings, agent: config.agent });
      }
      case 'GET /':
        return json(
          await listChats(client, participant, parseOptions('The query', page, Object.fromEntries(url.searchParams))),
        );
      case 'GET /:id':
        return json({ messages: await chat().messages() });
      case 'GET /:id/stream':
        return chat().resume(settings);
      case 'POST /:id/stop':
        return chat().stop().then(noContent);
      case 'POST /:id/rename': {
        const { title } = parseOptions(
          'The body',
          z.object({ title: titleOption }),
          await readJson(request, config.maxBodyBytes),
        );
        return chat().rename(title).then(noContent);
      }
      case 'DELETE /:id':
        return chat().delete().then(noContent);
      default:
        throw new HttpError('not_found', 'There is no such route.');
    }
  }
  return (request) =>
    route(request).catch((error: unknown) =>
      (isFromUseChat(config.basePath, request) ? toTextErrorResponse : toErrorResponse)(error, config.logger),
    );
}

/** Whether it is one of the two requests that `useChat` makes. It uses the body of an error as `error.message`. */
function isFromUseChat(basePath: string, { method, url }: Request): boolean {
  return /^(POST |GET \/[^/]+\/stream)\/?$/.test(`${method} ${new URL(url).pathname.slice(basePath.length)}`);
}

function segmentsAfter(basePath: string, path: string): string[] {
  if (!`${path}/`.startsWith(`${basePath}/`)) {
    throw new HttpError('not_found', `The chat's routes are under "${basePath}": set basePath to where it is mounted.`);
  }
  try {
    return path.slice(basePath.length).split('/').filter(Boolean).map(decodeURIComponent);
  } catch {
    throw new HttpError('invalid', 'The path is not validly encoded.');
  }
}

async function authenticate(config: Config, request: Request): Promise<Participant> {
  const given = await config.authenticate(request);
  // An id that turned out undefined, as in `{ user: session?.id }`, must not put everyone who is signed out in one account.
  if (!given || ('user' in given ? !given.user : !given.tenant))
    throw new HttpError('unauthenticated', 'Sign in first.');
  const parsed = identity.safeParse(given);
  if (!parsed.success) throw new Error(`authenticate() returned an invalid identity: ${z.prettifyError(parsed.error)}`);
  return { ...parsed.data, name: parsed.data.user, mayApprove: true, liveText: config.liveText };
}

/** Sign-in is often a cookie, which another site's form would send too. No form can send this content type. */
async function readJson({ headers, body }: Request, maxBytes: number): Promise<unknown> {
  if (!/^application\/json\s*(;|$)/i.test(headers.get('content-type') ?? '')) {
    throw new HttpError('invalid', 'Send JSON, with the header "Content-Type: application/json".');
  }
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of body ?? []) {
    size += chunk.length;
    if (size > maxBytes)
      throw new HttpError('too_large', `The body is over the limit of ${maxBytes} bytes: send only the last message.`);
    chunks.push(chunk);
  }
  return parseBody(Buffer.concat(chunks));
}

function json(body: object): Response {
  return Response.json(body, { headers: { 'cache-control': 'no-store' } });
}
