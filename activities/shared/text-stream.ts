import type { Draft } from '../../src/protocol/journal.js';
import type { RunLog } from '../../src/store/run-log.js';
import type { Claim } from './claims.js';

const FIRST_FLUSH_MS = 10;
const FLUSH_MS = 70;

/** Writes one attempt's text to the journal in batches, for as long as the attempt holds its claim. */
export class TextStream {
  private unwritten = '';
  private written = '';
  private batches = 0;
  private timer: NodeJS.Timeout | undefined;
  private flushing: Promise<unknown> = Promise.resolve();
  private ended = false;

  constructor(
    private readonly log: RunLog,
    private readonly claim: Claim,
    private readonly step: number,
  ) {}

  push(text: string): void {
    this.unwritten += text;
    if (!this.ended) this.timer ??= setTimeout(() => this.flush(), this.batches ? FLUSH_MS : FIRST_FLUSH_MS);
  }

  /** The entries that bring a reader's text to exactly `whole`. Without it, the attempt failed, and its text goes. */
  async end(whole = ''): Promise<Draft[]> {
    this.ended = true;
    clearTimeout(this.timer);
    await this.flushing;
    const carriesOn = whole.startsWith(this.written);
    const rest = carriesOn ? whole.slice(this.written.length) : whole;
    return [
      ...(carriesOn ? [] : [resetDraft(this.step, `${this.claim.token}:end`)]),
      ...(rest ? [this.delta(rest)] : []),
    ];
  }

  private flush(): void {
    const text = this.unwritten;
    const drafts = [this.delta(text)];
    this.written += text;
    this.unwritten = '';
    // The next batch waits for this one, so a slow database gets fewer and larger writes.
    this.flushing = this.log
      .write(() => ({ drafts, claim: this.claim.terms('hold') }))
      .then(() => {
        this.timer = undefined;
        if (this.unwritten) this.push('');
      });
    // `end` reports a failure.
    this.flushing.catch(() => {});
  }

  private delta(text: string): Draft {
    return { type: 'text.delta', name: `text:${this.claim.token}:${this.batches++}`, step: this.step, body: { text } };
  }
}

export function resetDraft(step: number, token: string): Draft {
  return { type: 'text.reset', name: `reset:${token}`, step, body: {} };
}
