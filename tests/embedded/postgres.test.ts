import { once } from 'node:events';
import { startPostgres } from 'perdure/embedded';
import pg from 'pg';
import { afterAll, beforeAll, expect, test } from 'vitest';

let database: Awaited<ReturnType<typeof startPostgres>>;
let pool: pg.Pool;

beforeAll(async () => {
  database = await startPostgres();
  pool = new pg.Pool({ connectionString: database.url, max: 10 });
});

afterAll(async () => {
  await pool.end();
  await database.stop();
});

async function connection() {
  const client = new pg.Client(database.url);
  client.on('error', () => {});
  await client.connect();
  return client;
}

test('ten connections that mix transactions, errors and 300 KB parameters each get their own rows', async () => {
  await pool.query('create table kept (owner int, turn int)');
  const turns = Array.from({ length: 40 }, (_, turn) => turn);

  await Promise.all(
    Array.from({ length: 10 }, async (_, owner) => {
      const client = await connection();
      for (const turn of turns) {
        const text = `${owner}:${turn}:`.padEnd((owner + turn) % 3 === 0 ? 300_000 : 10, 'é');
        if (turn % 2 === 0) {
          await client.query('begin');
          await client.query('insert into kept values ($1, $2)', [owner, turn]);
        }
        expect((await client.query('select $1::text as text', [text])).rows[0].text === text).toBe(true);
        if (turn % 4 < 2) await expect(client.query('select $1::int', [`x${owner}`])).rejects.toThrow(`"x${owner}"`);
        // After an error, Postgres takes a commit as a rollback.
        if (turn % 2 === 0) await client.query('commit');
      }
      const { rows } = await client.query('select turn from kept where owner = $1 order by turn', [owner]);
      expect(rows.map((row) => row.turn)).toEqual(turns.filter((turn) => turn % 4 === 2));
      await client.end();
    }),
  );
});

test('a client that dies in a transaction is rolled back, and meanwhile others can still connect', async () => {
  await pool.query('create table lost (id int)');
  const dying = await connection();
  await dying.query('begin');
  await dying.query('insert into lost values (1)');

  const other = await connection();
  const rows = other.query('select * from lost');
  dying.connection.stream.destroy();
  expect((await rows).rows).toEqual([]);
  await other.end();
});

test('a statement whose client dies before its Sync is not committed', async () => {
  await pool.query('create table unsynced (id int)');
  const { connection: wire } = await connection();
  wire.parse({ text: 'insert into unsynced values (1)' });
  wire.bind({});
  wire.execute({});
  wire.flush();
  await once(wire, 'commandComplete');
  wire.stream.destroy();
  expect((await pool.query('select * from unsynced')).rows).toEqual([]);
});

test('it keeps working after thousands of errors', async () => {
  const client = await connection();
  for (let count = 0; count < 3000; count++) await client.query('select 1 / $1::int', [0]).catch(() => {});
  expect((await client.query('select 1 as one')).rows).toEqual([{ one: 1 }]);
  await client.end();
});

test('a 32 MB value goes in and comes back', async () => {
  const text = 'abcdefgh'.repeat(4 * 1024 * 1024);
  expect((await pool.query('select $1::text as text', [text])).rows[0].text === text).toBe(true);
});

test('it has pgvector', async () => {
  await pool.query('create extension vector');
  const { rows } = await pool.query('select $1::vector <-> $2::vector as distance', ['[0,0]', '[3,4]']);
  expect(rows).toEqual([{ distance: 5 }]);
});
