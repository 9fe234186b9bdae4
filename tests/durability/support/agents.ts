// What the workers under test deploy. `RELEASE` picks the old code or the new, and the world scripts all the rest.
import { agent, openai, refine, subagent, ToolError, tool } from 'perdure';
import { z } from 'zod';

const { PROVIDER_URL, LEDGER_URL, RELEASE, CLOCK_SKEW_MS, RECONCILE } = process.env;
if (CLOCK_SKEW_MS) {
  const { now } = Date;
  globalThis.Date = new Proxy(Object.assign(Date, { now: () => now() + Number(CLOCK_SKEW_MS) }), {
    construct: (target, args) => new target(...(args.length ? args : [Date.now()])),
  });
}
const isNew = RELEASE === 'new';
const model = openai('gpt-5-mini', { baseURL: PROVIDER_URL, apiKey: 'test' });
const input = z.object({ key: z.string() });

async function reconcile({ key }, { idempotencyKey }) {
  const body = JSON.stringify({ key, idempotencyKey });
  return (await fetch(`${LEDGER_URL}/reconcile`, { method: 'POST', body })).json();
}

function ledgerTool(name, effect, options = {}) {
  return tool({
    name,
    description: name,
    input,
    effect,
    timeout: '1m',
    // Left out, not undefined, since a worker of 0.1.0 loads this file too.
    ...(RECONCILE && effect === 'write' && { reconcile }),
    ...options,
    async execute({ key }, call) {
      const body = JSON.stringify({ key, idempotencyKey: call.idempotencyKey, release: RELEASE });
      // It ignores `call.signal`, like a payment that cannot be called back.
      const order = await (await fetch(LEDGER_URL, { method: 'POST', body })).json();
      if (order.blockMs) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, order.blockMs);
      if (order.charge) call.charge(order.charge);
      if (order.exit) process.exit(1);
      if (order.length) return 'All work and no play. '.repeat(order.length / 22);
      if (order.fault) throw new Error(order.fault);
      if (order.refusal) throw new ToolError(order.refusal);
      if (order.defer) call.defer();
      return order.output;
    },
  });
}

const tools = [
  ledgerTool('read', 'read', { retries: 0 }),
  ledgerTool('idempotent', 'idempotent'),
  ledgerTool('write', 'write', { timeout: '10s' }),
  ledgerTool('slow_write', 'write'),
  ledgerTool('hasty_write', 'write', { timeout: '1s' }),
  ledgerTool('refund', 'write', { approval: true }),
  ledgerTool('urgent_refund', 'write', { approval: true, approvalTimeout: '2m' }),
  ledgerTool(isNew ? 'added' : 'removed', 'read'),
  ledgerTool('narrowed', 'read', isNew && { input: input.extend({ reason: z.string() }) }),
  ledgerTool('guarded', 'write', { approval: isNew }),
  ledgerTool('restricted', 'read', { permissions: isNew ? ['admin'] : [] }),
  ledgerTool('reclassed', isNew ? 'write' : 'idempotent'),
];

/** The context names the ledger's page for the hook. */
async function onFinish({ run, idempotencyKey }) {
  if (!run.context) return;
  const body = JSON.stringify({ key: run.context, idempotencyKey, release: RELEASE });
  const { fault } = await (await fetch(LEDGER_URL, { method: 'POST', body })).json();
  if (fault) throw new Error(fault);
}

function agentsOf(mode) {
  const make = (name, options) =>
    agent({
      name: `${name}-${mode}`,
      instructions: `You are the ${RELEASE} ${name}.`,
      local: mode === 'local',
      model,
      tools,
      ...options,
    });
  const helper = make('helper');
  return [
    make('clerk', { tools: [tools, subagent(helper)], handoffs: [helper] }),
    make('fetcher', { model: openai('gpt-5-mini', { baseURL: PROVIDER_URL, apiKey: 'test', fetch }) }),
    make('planner', { planning: true }),
    make('writer', { verify: refine({ rubric: 'It is good.' }) }),
    make('reporter', { onFinish }),
    make('pauser', { onLimit: 'pause' }),
    ...(isNew ? [make('newcomer', { onFinish })] : []),
  ];
}

export const agents = [...agentsOf('default'), ...agentsOf('local')];
