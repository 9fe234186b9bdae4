// What happens to a run when a quota, or its batch's budget, has no room for its next call.

import type { Spend } from '../../protocol/control.js';
import { formatCost } from '../../protocol/usage.js';
import { markBatchPaused, stopBatch } from '../../store/batches.js';
import type { QuotaRefusal } from '../../store/quotas.js';
import type { RunContext } from '../environment.js';
import { stopRun } from '../failures.js';
import { type Applicant, beginWait, pollDelay, type Wait } from './wait.js';

/** A batch with less than this share of its budget left starts no more items, once one has been refused. */
const SPENT_SHARE = 0.1;

export function waitForReservations(applicant: Applicant): Wait {
  const message = 'Other calls have reserved what is left of a quota. This call continues when they end.';
  return { kind: 'wait', reason: 'quota_reserved', message, delayMs: pollDelay(applicant, { least: 300, most: 3000 }) };
}

/** Pauses the run or ends it. Returns the failure that the caller must throw. */
export async function refuseForQuota(
  { environment, run }: RunContext,
  applicant: Applicant,
  { refusal, needed }: { refusal: QuotaRefusal; needed: Spend },
): Promise<Error> {
  const { request, setup } = run.state;
  const unit = needed.cost > (refusal.left.cost ?? Infinity) ? 'cost' : 'tokens';
  const message = describeRefusal(refusal, needed, unit);
  const agent = environment.agents.get(request.parent?.rootAgent ?? setup?.agent ?? request.agent);
  if (agent?.onLimit === 'pause' || (refusal.batch && request.batch?.pauses)) {
    if (refusal.batch) await markBatchPaused(environment.database, refusal.batch);
    const delayMs = pollDelay(applicant, { least: 1000, most: 30_000 });
    return beginWait(applicant, { kind: 'wait', reason: 'quota', message, delayMs });
  }

  if (refusal.batch && (refusal.left[unit] ?? 0) <= (refusal.limit[unit] ?? 0) * SPENT_SHARE) {
    await stopBatch(environment.database, refusal.batch, 'quota');
  }
  await run.log.write(() => ({
    entries: [{ type: 'run.held', name: `held:${run.log.seq}`, body: { reason: 'quota', message } }],
    claim: applicant.claim.change('drop'),
  }));
  return stopRun('quota');
}

/** A tenant may read this, so it gives no figures of the quota that all tenants share. */
function describeRefusal({ tenant, user, per, limit, left }: QuotaRefusal, needed: Spend, unit: keyof Spend): string {
  const amount = (spend: Partial<Spend>): string => {
    const value = Math.max(0, spend[unit] ?? 0);
    return unit === 'cost' ? formatCost(value) : `${Math.ceil(value)} tokens`;
  };
  const needs = `the next call needs up to ${amount(needed)}`;
  const figures = `has ${amount(left)} left of ${amount(limit)}, and ${needs}`;
  if (!per) return `The batch's budget ${figures}: raise it to continue.`;
  const fitsNextPeriod = needed.tokens <= (limit.tokens ?? Infinity) && needed.cost <= (limit.cost ?? Infinity);
  const advice = `raise it, or ${fitsNextPeriod ? `wait for the next ${per}` : 'send less'}`;
  if (user === undefined && tenant === undefined)
    return `The quota for everyone has too little left, and ${needs}: ${advice}.`;
  const owner = user === undefined ? `tenant "${tenant}"` : `user "${user}"`;
  return `The quota of ${owner} for the ${per} ${figures}: ${advice}.`;
}
