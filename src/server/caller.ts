// Who is calling, and the rules on what they may do to the runs that they can see.
import type { Client, Right, Run } from '../client/index.js';
import { LIMITS, type Limits, tighterLimits } from '../protocol/budget.js';
import type { Scope } from '../protocol/run.js';
import { Refusal } from './errors.js';

/** What a credential stands for. */
export interface Caller extends Scope {
  /** In place of a tenant and a user. It is said outright, so that an id that turns out undefined opens nothing. */
  allTenants?: boolean;
  /** Recorded as who approved, rejected or answered. */
  name: string;
  rights: readonly Right[];
  /** Given to the runs that the caller starts. */
  permissions: readonly string[];
}

/** A caller who sees only their own runs could approve only their own calls, whatever their credential says. */
export function can({ rights, user }: Caller, right: Right): boolean {
  return rights.includes(right) && (right !== 'approve' || user === undefined);
}

export function assertCan(caller: Caller, right: Right, action: string): void {
  if (!can(caller, right)) throw new Refusal('forbidden', `To ${action}, a credential needs the right "${right}".`);
}

/** Whoever puts words to a run's model wields its permissions. */
export async function assertHoldsPermissions(caller: Caller, run: Run): Promise<void> {
  if (caller.allTenants) return;
  const { permissions } = await run.grants();
  if (permissions.some((permission) => !caller.permissions.includes(permission))) {
    throw new Refusal('forbidden', `The run "${run.id}" has permissions that this credential lacks.`);
  }
}

/** A user may always speak in their own run, as when the application started it for them. */
export async function assertMaySteer(caller: Caller, run: Run): Promise<void> {
  if (caller.user === undefined) await assertHoldsPermissions(caller, run);
}

interface Spending {
  client: Client;
  budget: Limits;
  /** Left out where a handoff may have passed the work to any agent, as in a session or a fork. */
  agent?: string;
}

/** Anyone may lower a limit. A run's budget replaces the agent's, so a higher one needs the right. */
export async function assertMaySpend(caller: Caller, { client, budget, agent }: Spending): Promise<void> {
  if (can(caller, 'budget') || !Object.keys(budget).length) return;
  const budgets = (await client.agents()).filter(({ name }) => name === (agent ?? name)).map((each) => each.budget);
  if (!budgets.length) assertCan(caller, 'budget', 'set a budget before any worker has started');
  const ceiling = budgets.reduce((first, second) => tighterLimits(first, second));
  const raised = LIMITS.find((limit) => (budget[limit] ?? 0) > (ceiling[limit] ?? Infinity));
  if (raised) assertCan(caller, 'budget', `raise budget.${raised} above ${ceiling[raised]}`);
}
