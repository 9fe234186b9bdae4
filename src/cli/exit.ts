import { once } from 'node:events';
import { isPerdureError } from '../protocol/errors.js';
import { stderr, stdout, styled } from './terminal.js';

/** Stands for "failed, and has already said why". */
export const FAILURE = 1;

const SIGNAL_CODES = { SIGHUP: 129, SIGINT: 130, SIGTERM: 143 } as const;

/** A mistake or an outage is one sentence. Anything else is a fault, and keeps its stack. */
export function reportError(error: unknown): void {
  const expected = isPerdureError(error) || (error instanceof Error && error.name === 'ModelError');
  const text = error instanceof Error ? (expected ? error.message : (error.stack ?? error.message)) : String(error);
  stderr.line(styled('red', 'error: '), text);
  process.exitCode = FAILURE;
}

/** Ends the process even if the user's code holds a timer or a connection open. */
export async function exit(): Promise<never> {
  await Promise.all([stdout.flush(), stderr.flush()]);
  process.exit();
}

/** Aborts at Ctrl-C or SIGTERM, with the usual exit code as its reason. A second Ctrl-C ends the process at once. */
export function interruption(): AbortSignal {
  const controller = new AbortController();
  let firstAt = Infinity;
  for (const [signal, code] of Object.entries(SIGNAL_CODES)) {
    process.on(signal, () => {
      // npm passes on a Ctrl-C that the terminal has already delivered, so one press can arrive twice.
      if (signal === 'SIGINT' && Date.now() - firstAt > 500) process.exit(code);
      firstAt = Math.min(firstAt, Date.now());
      controller.abort(code);
    });
  }
  return controller.signal;
}

export async function aborted(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, 'abort');
}
