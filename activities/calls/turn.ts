import type { ActInput } from '../../src/protocol/control.js';
import { stepOf } from '../../src/protocol/ids.js';
import type { Draft } from '../../src/protocol/journal.js';
import { type CallResult, resultDraft } from '../../src/store/call-result.js';
import type { CallState } from '../../src/store/run-state.js';
import type { Within } from '../built-in/built-in.js';
import type { ActiveRun } from '../shared/active-run.js';
import type { Environment } from '../shared/environment.js';
import { halted } from '../shared/failures.js';

/** One look at a call, and the one move that follows from it. The move is dropped if the call has changed since. */
export class Turn implements Within {
  readonly environment: Environment;
  readonly run: ActiveRun;
  readonly step: number;
  private readonly revision: number;

  constructor(
    { environment, run }: Within,
    readonly call: CallState,
    readonly input: ActInput,
  ) {
    this.environment = environment;
    this.run = run;
    this.step = stepOf(call.id);
    this.revision = call.revision;
  }

  get isCurrent(): boolean {
    return this.call.revision === this.revision;
  }

  async write(...drafts: Draft[]): Promise<undefined> {
    const appended = await this.run.log.write(() => (this.isCurrent ? { drafts, unlessHalted: true } : undefined));
    if (appended && appended.outcome !== 'ok') throw halted();
  }

  finish(result: CallResult): Promise<undefined> {
    return this.write(resultDraft(this.call, result));
  }
}
