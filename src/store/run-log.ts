import { channel } from 'node:diagnostics_channel';
import type { Draft, Entry } from '../protocol/journal.js';
import type { Queryable } from './database.js';
import { type Appended, append, type EntryRow, entryOf, type Terms } from './journal.js';
import { RunState } from './run-state.js';

export type Change = Omit<Terms, 'after'> & { drafts?: Draft[] };

export interface Written {
  database: Queryable;
  key: string;
  /** With the entry folded in. */
  state: RunState;
  entry: Entry;
}

/** Tells telemetry of each entry that a log in this process has written itself. */
export const writtenChannel = channel('perdure:written');

/** A run's journal, folded into its state. It reads only the entries that it lacks. */
export class RunLog {
  readonly state = new RunState();
  seq = 0;
  private turn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly database: Queryable,
    readonly key: string,
    private readonly follower?: (entry: Entry, bytes: number) => void,
  ) {}

  refresh(): Promise<void> {
    return this.inTurn(() => this.catchUp());
  }

  /**
   * Writes what `decide` makes of the state, if nobody has written since; otherwise catches up and asks it again.
   * So a decision and its entries are one atomic step, across all workers. Gives nothing if `decide` does.
   */
  write(decide: () => Change | undefined): Promise<Appended | undefined> {
    return this.inTurn(async () => {
      for (;;) {
        const change = decide();
        if (!change) return undefined;
        const { drafts = [] } = change;
        const { bodies, ...appended } = await append(this.database, this.key, { ...change, after: this.seq });
        if (appended.outcome === 'changed' && appended.lastSeq < this.seq) {
          throw new Error(`Postgres has lost entries of run ${this.key}, as after a restore: it will be read afresh.`);
        }
        if (appended.outcome === 'ok' && appended.written === drafts.length) {
          // Folding the stored text, not the draft, gives the state that any other worker would reach.
          for (const [index, { name, type, step = null }] of drafts.entries()) {
            const body = bodies[index] as string;
            const entry = this.fold({ seq: this.seq + 1, name, type, step, at: appended.at, body });
            writtenChannel.publish({
              database: this.database,
              key: this.key,
              state: this.state,
              entry,
            } satisfies Written);
          }
        } else if (appended.lastSeq > this.seq) await this.catchUp();
        if (appended.outcome !== 'changed') return appended;
      }
    });
  }

  private async catchUp(): Promise<void> {
    // The state has no use for streamed text, only for knowing that there was some.
    const rows = await this.database.query<EntryRow>(
      `select seq, name, type, step, at, case type when 'text.delta' then '{}' else body end as body
       from perdure.journal where run = $1 and seq > $2 order by seq`,
      [this.key, this.seq],
    );
    for (const row of rows) this.fold(row);
  }

  private fold(row: EntryRow): Entry {
    const entry = entryOf(row);
    this.state.apply(entry);
    this.follower?.(entry, row.body.length);
    this.seq = row.seq;
    return entry;
  }

  private inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = this.turn.then(work);
    this.turn = result.catch(() => {});
    return result;
  }
}
