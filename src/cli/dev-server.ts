import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { connect } from '../client/index.js';
import { RIGHTS } from '../client/keys.js';
import type { Services } from '../embedded/index.js';
import { digest } from '../journal/json.js';
import { DATA_FOLDER } from '../protocol/data-folder.js';
import { isPerdureError } from '../protocol/errors.js';
import { type Caller, startServer } from '../server/index.js';
import type { Reload } from '../server/options.js';
import { optionsFor } from './services.js';

export interface DevServerFlags {
  port?: number;
  permission?: string[];
}

export interface DevServer {
  /** Opens the console, signed in. */
  link: string;
  url: string;
  /** Tells the console that the code was loaded again, or why it could not be. */
  reportReload(error: string | undefined): void;
  close(): Promise<void>;
}

const TOKEN_FILE = join(DATA_FOLDER, 'console', 'token');
/** Room for a few photos in a chat message. */
const BODY_BYTES = 32 * 2 ** 20;

/**
 * The link's token is kept in a file that only this user can read, so that a restart signs nobody out. Only `dev`
 * accepts it, and it leaves no operator's key in a shared database.
 */
function loadToken(): string {
  const stored = existsSync(TOKEN_FILE) ? readFileSync(TOKEN_FILE, 'utf8').trim() : '';
  if (/^[\w-]{32}$/.test(stored)) return stored;
  const token = randomBytes(24).toString('base64url');
  mkdirSync(dirname(TOKEN_FILE), { recursive: true, mode: 0o700 });
  writeFileSync(join(dirname(TOKEN_FILE), '.gitignore'), '*\n');
  writeFileSync(TOKEN_FILE, token, { mode: 0o600 });
  return token;
}

export async function startDevServer(
  services: Services,
  { port, permission = [] }: DevServerFlags,
): Promise<DevServer> {
  const token = loadToken();
  let lastReload: Reload | undefined;
  const developer: Caller = { name: 'developer', allTenants: true, rights: RIGHTS, permissions: permission };
  const client = await connect(optionsFor(services));
  const options = {
    client,
    // A shared database may have any number of other people's unfinished runs, and `dev` has no flag to allow for them.
    limits: { bodyBytes: BODY_BYTES, activeRuns: Number.MAX_SAFE_INTEGER },
    lastReload: () => lastReload,
    // Digests are compared so that the timing does not reveal how much of a guess is right.
    authenticate: (given: string) => (digest(given) === digest(token) ? developer : undefined),
    temporalUi: services.temporalUi && `${services.temporalUi}/namespaces/default`,
  };
  const server = await startServer({ ...options, port }).catch((error: unknown) => {
    if (port !== undefined || !isPerdureError(error, 'unavailable')) throw error;
    return startServer({ ...options, port: 0 });
  });
  return {
    link: `${server.url}/#key=${token}`,
    url: server.url,
    reportReload(error) {
      lastReload = { at: new Date().toISOString(), error };
    },
    close: () => server.close().then(() => client.close()),
  };
}
