import { PerdureError } from '../protocol/errors.js';
import type { Database, Queryable } from './database.js';
import { runs } from './migrations/001-runs.js';
import { memory } from './migrations/002-memory.js';
import { keys } from './migrations/003-keys.js';

/** Version N is the Nth. A released one never changes. They are modules so that a bundled client carries them. */
const MIGRATIONS: readonly string[] = [runs, memory, keys];

export async function migrate(database: Database): Promise<void> {
  if ((await versionOf(database)) === MIGRATIONS.length) return;
  await database.transaction(async (transaction) => {
    await transaction.query(`select pg_advisory_xact_lock(hashtext('perdure.migrate'))`);
    await transaction.query(`
      create schema if not exists perdure;
      create table if not exists perdure.migrations (version int primary key, at timestamptz not null default now())`);
    const applied = await versionOf(transaction);
    for (const [index, migration] of MIGRATIONS.slice(applied).entries()) {
      await transaction.query(migration);
      await transaction.query('insert into perdure.migrations (version) values ($1)', [applied + index + 1]);
    }
  });
}

async function versionOf(database: Queryable): Promise<number> {
  const tables = await database.query(
    `select from pg_tables where schemaname = 'perdure' and tablename = 'migrations'`,
  );
  if (!tables.length) return 0;
  const [row] = await database.query<{ version: number | null }>(
    'select max(version) as version from perdure.migrations',
  );
  const version = row?.version ?? 0;
  if (version <= MIGRATIONS.length) return version;
  throw new PerdureError(
    'conflict',
    `The database has schema version ${version}, and this Perdure knows only ${MIGRATIONS.length}: upgrade Perdure.`,
  );
}
