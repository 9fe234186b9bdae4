import { randomUUID } from 'node:crypto';
import { type SqlQueryOptions, sqlQuery } from 'perdure/tools';
import pg from 'pg';
import { afterAll, beforeAll, describe, expect, inject, test } from 'vitest';
import { freshDatabase } from '../support/database.js';
import { invoke, refusal } from './support.js';

test('a superuser is refused', async () => {
  const tools = sqlQuery({ url: process.env.DATABASE_URL as string });
  await expect(invoke(tools, 'sql_query', { sql: 'select 1' })).rejects.toMatchObject(refusal(/superuser/));
});

test("a tenant with no address does not get the driver's default database", async () => {
  const tools = sqlQuery({ url: () => undefined as never });
  await expect(invoke(tools, 'sql_query', { sql: 'select 1' })).rejects.toThrow(/sqlQuery\(\), url/);
});

// The embedded database has one session, and it is a superuser's.
describe.skipIf(inject('embeddedDatabase'))('as a role that may write', () => {
  const role = `reader_${randomUUID().slice(0, 8)}`;
  let database: Awaited<ReturnType<typeof freshDatabase>>;
  let admin: pg.Client;
  let url: string;
  const query = (sql: string, options: Partial<SqlQueryOptions> = {}, call = {}) =>
    invoke(sqlQuery({ url, ...options }), 'sql_query', { sql }, call);
  const count = async (from: string) => Number((await admin.query(`select count(*) from ${from}`)).rows[0].count);

  beforeAll(async () => {
    database = await freshDatabase();
    admin = new pg.Client(database.url);
    await admin.connect();
    await admin.query(`
      create role ${role} login password 'secret';
      create type state as enum ('open', 'paid');
      create table orders (id serial primary key, state state not null, parent int references orders);
      comment on table orders is 'One per sale';
      create table salaries (amount int);
      insert into orders (state) values ('open'), ('paid');
      create function wipe() returns void language sql as 'delete from orders';
      grant all on orders, orders_id_seq to ${role}; grant all on schema public to ${role}`);
    url = Object.assign(new URL(database.url), { username: role, password: 'secret' }).href;
  });

  afterAll(async () => {
    await admin.query(`drop owned by ${role}; drop role ${role}`);
    await admin.end();
    await database.drop();
  });

  test('values arrive exact, and columns of one name stay apart', async () => {
    const { columns, rows } = await query(`select 1 a, true a, null a, 9007199254740993, 0.10::numeric, 'NaN'::float8,
      date '2024-02-29', timestamp '2024-01-01 00:00:00.123456', '{"n": 9007199254740993}'::jsonb; -- done`);
    expect(columns.slice(0, 3)).toEqual(['a', 'a', 'a']);
    expect(rows).toEqual([
      [
        1,
        true,
        null,
        '9007199254740993',
        '0.10',
        'NaN',
        '2024-02-29',
        '2024-01-01 00:00:00.123456',
        '{"n": 9007199254740993}',
      ],
    ]);
  });

  test.each([
    'delete from orders',
    'select 1; delete from orders',
    'select 1; commit; delete from orders',
    'commit',
    'set transaction read write',
    'with gone as (delete from orders returning *) select * from gone',
    'copy orders from stdin',
    'copy orders to stdout',
    'select * into copied from orders',
    'select * from orders for update',
    'explain analyze delete from orders',
    'do $$ begin delete from orders; end $$',
    'select wipe()',
    "select nextval('orders_id_seq')",
    "select set_config('transaction_read_only', 'off', true), wipe()",
    'select 1\0; delete from orders',
  ])('%j changes nothing', async (sql) => {
    await expect(query(sql)).rejects.toMatchObject({ name: 'ToolError' });
    expect((await query('select id from orders')).rows).toEqual([[1], [2]]);
  });

  test('a query leaves no setting or lock for the next', async () => {
    await query("select set_config('search_path', 'nowhere', false), pg_advisory_lock(7)");
    expect((await query('table orders')).rows).toHaveLength(2);
    expect((await admin.query('select pg_try_advisory_xact_lock(7) as free')).rows).toEqual([{ free: true }]);
  });

  test('rows, bytes and time are capped', async () => {
    expect(await query('select generate_series(1, 2000000000)', { maxRows: 2 })).toMatchObject({
      rows: [[1], [2]],
      truncated: true,
    });
    await expect(query("select repeat('x', 30000000)")).rejects.toMatchObject(refusal(/over 8 MB/));
    const slow = "select set_config('statement_timeout', '0', false), pg_sleep(600)";
    await expect(query(slow, { timeout: 300 })).rejects.toMatchObject(refusal(/time limit of 0.3 s/));
  });

  test('cancelling a call stops its query on the server', async () => {
    const sleepers = () => count(`pg_stat_activity where usename = '${role}' and wait_event = 'PgSleep'`);
    const controller = new AbortController();
    const running = query('select pg_sleep(600)', { timeout: '1h' }, { signal: controller.signal });
    await expect.poll(sleepers).toBe(1);
    controller.abort();
    await expect(running).rejects.toThrow(/cancelled/);
    await expect.poll(sleepers).toBe(0);
  });

  test('the schema shows only what the role can read', async () => {
    expect(await invoke(sqlQuery({ url }), 'sql_schema', {})).toBe(
      'orders (id integer not null, state state {open, paid} not null, parent integer, PRIMARY KEY (id), ' +
        'FOREIGN KEY (parent) REFERENCES orders(id)) /* One per sale */',
    );
    await expect(query('table salaries')).rejects.toMatchObject(refusal(/permission denied/));
  });

  test("a role that could reach the server's files is refused", async () => {
    await admin.query(`alter role ${role} noinherit; grant pg_read_server_files to ${role}`);
    await expect(query('select 1')).rejects.toMatchObject(refusal(/server's files/));
    await admin.query(`revoke pg_read_server_files from ${role}`);
  });
});
