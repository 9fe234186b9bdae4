// What a run leaves in Temporal and Postgres, in bytes.
import { Client, Connection } from '@temporalio/client';
import pg from 'pg';
import { sum } from './measure.js';

/** One size for each history that the workflow has continued through. */
export async function historySizes(workflowId: string): Promise<number[]> {
  const connection = await Connection.connect({ address: process.env.TEMPORAL_ADDRESS });
  const { workflow, options } = new Client({ connection });
  await workflow.getHandle(workflowId).result();
  const sizes: number[] = [];
  let runId: string | undefined;
  do {
    sizes.push((await workflow.getHandle(workflowId, runId).describe()).historySize ?? Number.NaN);
    const request = { namespace: options.namespace, execution: { workflowId, runId }, maximumPageSize: 1 };
    const { history } = await connection.workflowService.getWorkflowExecutionHistory(request);
    runId = history?.events?.[0]?.workflowExecutionStartedEventAttributes?.continuedExecutionRunId ?? undefined;
  } while (runId);
  await connection.close();
  return sizes;
}

/** The rows as Postgres compressed them, without indexes. */
export async function rowsSize(tables: Record<string, string>, id: string): Promise<number> {
  const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
  const sizes = Object.entries(tables).map(async ([table, column]) => {
    const { rows } = await pool.query(`select sum(pg_column_size(t.*)) from ${table} t where ${column} = $1`, [id]);
    return Number(rows[0].sum);
  });
  return sum(await Promise.all(sizes).finally(() => pool.end()));
}
