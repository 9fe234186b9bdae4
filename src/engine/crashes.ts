// Isolates a call that keeps crashing its worker.
//
// Nothing shows which of a worker's calls caused a crash, so it counts against all of them. The more crashes a call
// has, the fewer other suspects run beside it, and its last attempt runs beside none. Only the real cause then crashes
// again.

import type { CallState, RunState } from '../journal/run-state.js';
import { type NewEntry, names } from '../protocol/journal.js';

export const MAX_CRASHES = 5;
/**
 * From this many crashes on, a model call records when it only waits, and a crash at such a time is not counted. It
 * waits for most of its life, so a fleet that keeps losing workers for other reasons would otherwise give it up.
 */
export const CRASHES_BEFORE_TRACKING_WAITS = 3;

/** The parts of users' code that run outside any model call or tool call, each as a message names it. */
const CODE_SECTIONS = {
  setup: "the agent's setup (its instructions, its context's schema or an input guard)",
  input: 'the check of a message by its guards',
  verify: "the agent's verify",
  decide: 'the checks (schema, guards or approval rule) of',
  collect: 'the result guards of',
};

export type CodeSection = keyof typeof CODE_SECTIONS;

/** `perdure.append` reads this prefix too. */
export function claimOfSection(section: CodeSection, id: string | number): string {
  return `code:${section}:${id}`;
}

function sectionOfClaim(claim: string): CodeSection | undefined {
  const [prefix, section] = claim.split(':');
  return prefix === 'code' ? (section as CodeSection) : undefined;
}

/** The tool call that a claim is for, if any. */
export function callOfClaim(state: RunState, claim: string): CallState | undefined {
  const isForCall = claim.startsWith(names.result('')) || sectionOfClaim(claim);
  return isForCall ? state.calls.get(claim.slice(claim.lastIndexOf(':') + 1)) : undefined;
}

/** A section of code takes its first claim after a crash, so it has had one more than its claims show. */
function withFirstCrash(claim: string, recorded: number): number {
  return recorded && sectionOfClaim(claim) ? recorded + 1 : recorded;
}

function givenUpClaims({ crashes }: RunState): string[] {
  return [...crashes].flatMap(([claim, recorded]) => (withFirstCrash(claim, recorded) >= MAX_CRASHES ? claim : []));
}

/**
 * How many attempts at this call were lost in worker crashes. Repeating a call that was abandoned does not reset the
 * count.
 */
export function countCrashes(state: RunState, claim: string): number {
  if (!state.crashes.size) return 0;
  const call = callOfClaim(state, claim);
  const isSame = (other: string): boolean => {
    const givenUp = sectionOfClaim(other) === sectionOfClaim(claim) ? callOfClaim(state, other) : undefined;
    return givenUp?.tool === call?.tool && givenUp?.arguments === call?.arguments;
  };
  return call && givenUpClaims(state).some(isSame) ? MAX_CRASHES : withFirstCrash(claim, state.crashes.get(claim) ?? 0);
}

function describeClaim(state: RunState, claim: string): string {
  const [section, call] = [sectionOfClaim(claim), callOfClaim(state, claim)];
  const parts = [section && CODE_SECTIONS[section], call && `call ${call.id}, of the tool "${call.tool}"`];
  return parts.filter(Boolean).join(' ') || `the model call "${claim}"`;
}

export function describeCrashes(state: RunState, claim: string, count: number): string {
  const subject = describeClaim(state, claim);
  if (count < MAX_CRASHES) {
    // A write that has begun is never tried again, so a count of attempts would mislead.
    const isWrite = callOfClaim(state, claim)?.started?.effect === 'write';
    const attempts = isWrite ? '' : ` (${count} of at most ${MAX_CRASHES} times)`;
    return `A worker died or stopped responding during ${subject}${attempts}.`;
  }
  return `${count} workers died or stopped responding during ${subject}, so it is probably the cause, and is not tried again.`;
}

/** Records one more lost attempt. */
export function crashEntry(state: RunState, claim: string): NewEntry<'run.held'> {
  const count = withFirstCrash(claim, (state.crashes.get(claim) ?? 0) + 1);
  const isFirstGivenUp = count === MAX_CRASHES && !givenUpClaims(state).length;
  return {
    type: 'run.held',
    name: isFirstGivenUp ? names.crashed : `crash:${claim}:${count}`,
    body: { reason: 'worker_crashed', message: describeCrashes(state, claim, count), claim },
  };
}

const CAPACITY = 64;
/**
 * By the number of crashes. After one, which every call in flight gets when a worker is killed, a call runs as usual.
 */
const WEIGHTS = [0, 0, 1, CAPACITY / 4, CAPACITY];

/** Limits how many calls with several crashes run at once on this worker. They are let in in the order they came. */
export class Quarantine {
  private used = 0;
  private readonly queue = new Set<{ weight: number; admit(): void }>();

  /** Waits until the call may run, and returns the function that makes room again. */
  async enter(crashes: number, signal: AbortSignal): Promise<() => void> {
    const weight = WEIGHTS[crashes] ?? 0;
    if (!weight) return () => {};
    signal.throwIfAborted();
    await new Promise<void>((resolve, reject) => {
      const giveUp = (): void => {
        this.queue.delete(waiter);
        reject(signal.reason);
        this.admitNext();
      };
      const admit = (): void => {
        // A call enters again, with the same signal, each time it finds its claim taken.
        signal.removeEventListener('abort', giveUp);
        resolve();
      };
      const waiter = { weight, admit };
      this.queue.add(waiter);
      signal.addEventListener('abort', giveUp);
      this.admitNext();
    });
    return () => {
      this.used -= weight;
      this.admitNext();
    };
  }

  private admitNext(): void {
    for (const waiter of this.queue) {
      if (this.used + waiter.weight > CAPACITY) return;
      this.used += waiter.weight;
      this.queue.delete(waiter);
      waiter.admit();
    }
  }
}
