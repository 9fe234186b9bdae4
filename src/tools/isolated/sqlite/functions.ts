// The SQL functions that models expect, and that this build of SQLite lacks.
import type { Database, Sqlite3Static, SqlValue } from '@sqlite.org/sqlite-wasm';

type Statistic = (values: number[]) => number | null;

const median: Statistic = (values) => {
  const sorted = Float64Array.from(values).sort();
  const [low, high] = [sorted[(sorted.length - 1) >> 1], sorted[sorted.length >> 1]];
  return low === undefined || high === undefined ? null : (low + high) / 2;
};

/** Of a sample, as in PostgreSQL and pandas. */
const variance: Statistic = (values) => {
  if (values.length < 2) return null;
  const mean = values.reduce((sum, value) => sum + value) / values.length;
  return values.reduce((sum, value) => sum + (value - mean) ** 2, 0) / (values.length - 1);
};

const stdev: Statistic = (values) => {
  const squared = variance(values);
  return squared === null ? null : Math.sqrt(squared);
};

const STATISTICS = { median, variance, stdev, stddev: stdev };

export function addFunctions({ capi }: Sqlite3Static, database: Database): void {
  database.createFunction('regexp', (_context, pattern, text) => {
    if (pattern === null || text === null) return null;
    // A number arrives as JavaScript's, which does not tell 5.0 from 5.
    if (typeof text !== 'string') throw new Error('REGEXP needs text: CAST the value AS TEXT');
    return Number(new RegExp(String(pattern), 'u').test(text));
  });

  for (const [name, statistic] of Object.entries(STATISTICS)) {
    const groups = new Map<number, number[]>();
    database.createFunction(name, {
      xStep(context: number, value: SqlValue) {
        if (value === null) return;
        if (typeof value !== 'number' && typeof value !== 'bigint')
          throw new Error(`${name}() needs numbers: clean the column and CAST it`);
        const group = capi.sqlite3_aggregate_context(context, 1);
        if (!groups.get(group)?.push(Number(value))) groups.set(group, [Number(value)]);
      },
      xFinal(context: number) {
        const group = capi.sqlite3_aggregate_context(context, 0);
        const result = statistic(groups.get(group) ?? []);
        groups.delete(group);
        if (result === null) return null;
        // A whole number that was returned would become an integer, and be divided as one.
        capi.sqlite3_result_double(context, result);
        // SQLite's bindings document that `undefined` keeps the result, although their types leave it out.
        return undefined as never;
      },
    });
  }
}
