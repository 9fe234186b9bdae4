import { messageOf, PerdureError } from '../protocol/errors.js';
import type { Database } from '../store/database.js';
import { isOutage, isStatementTimeout, retryOnOutage } from '../store/outage.js';
import { reconcile } from '../temporal/reconcile.js';
import type { Services } from '../temporal/services.js';
import { Repairs } from './repairs.js';
import { Watcher } from './watcher.js';

/** What a client and all of its scoped views share. */
export interface Link extends Services {
  /** For readers that wait anyway, and so wait out an outage too. */
  retryingDatabase: Database;
  watcher: Watcher;
  repairs: Repairs;
  /** Set by `limited()`. */
  activeRuns?: number;
  checkSessionPermissions?: boolean;
}

export function linkTo(services: Services): Link {
  const closing = new AbortController();
  const retryingDatabase = retryOnOutage(services.database, { signal: closing.signal });
  const repairs = new Repairs((key) => reconcile(services, key), closing.signal);
  let closed: Promise<void> | undefined;
  const close = (): Promise<void> => {
    closing.abort(new PerdureError('unavailable', 'The client has been closed.'));
    // An application that supplied the connection to Temporal closes it next, so no request of ours may be left on it.
    closed ??= repairs.idle().then(() => services.close());
    return closed;
  };
  return {
    ...services,
    database: explainOutages(services.database),
    retryingDatabase,
    watcher: new Watcher(retryingDatabase, closing.signal),
    repairs,
    close,
  };
}

/** Turns an outage into an `unavailable` error, for the callers that do not wait for it to end. */
function explainOutages(database: Database): Database {
  const explain = (cause: unknown): never => {
    if (isStatementTimeout(cause)) {
      const fix = 'request fewer rows at a time, or raise statement_timeout';
      throw new PerdureError('unavailable', `Postgres cancelled a query (${messageOf(cause)}): ${fix}.`, { cause });
    }
    if (!isOutage(cause)) throw cause;
    throw new PerdureError('unavailable', `Postgres is unavailable (${messageOf(cause)}): try again shortly.`, {
      cause,
    });
  };
  return {
    ...database,
    query: <Row>(text: string, values?: unknown[]) => database.query<Row>(text, values).catch(explain),
    transaction: (work) => database.transaction(work).catch(explain),
  };
}
