import { EventEmitter, once } from 'node:events';
import type { Agent } from '../agent/agent.js';
import { unknownPriceMessage } from '../agent/roster.js';
import type { Tool } from '../agent/tool.js';
import { fitCall, worstSpend } from '../context/allowance.js';
import { addSizes, sizeOfSetup } from '../context/size.js';
import { PerdureError } from '../protocol/errors.js';
import {
  DEFAULT_OUTPUT_CAP,
  isModelError,
  type Model,
  ModelError,
  type ModelReply,
  type ModelRequest,
} from '../protocol/model.js';
import { modelLike, rewriteAgent } from '../testing/rewrite.js';
import type { Checkpoint } from './checkpoint.js';

/** Long enough for the worker to stop before the call is tried again. */
const PAUSE_MS = 3000;

/**
 * Holds all of an eval's runs to one cost cap. Each model call sets aside the most that it can cost, and waits if that
 * is not free. Sharing the cap out as budgets would end runs early, and so count a lack of money as a wrong answer.
 */
export class Purse {
  private spent: number;
  private readonly holds = new Set<{ cost: number }>();
  private readonly releases = new EventEmitter().setMaxListeners(0);
  private readonly emptied = new AbortController();
  /** Aborts once the cap allows no further call. */
  readonly signal: AbortSignal = this.emptied.signal;

  constructor(
    private readonly cap: number | undefined,
    private readonly checkpoint: Checkpoint,
  ) {
    this.spent = checkpoint.spent;
  }

  /** A copy of the agent whose models and tools are paid from here. */
  paying(agent: Agent): Agent {
    return rewriteAgent(agent, { model: (model) => this.model(model), tool: (tool) => this.tool(tool) });
  }

  /** What is set aside is saved as spent, since a kill would leave its outcome unknown. */
  save(): void {
    this.checkpoint.save(this.committed);
  }

  private model(model: Model): Model {
    if (this.cap !== undefined && !model.cost) throw new PerdureError('invalid', unknownPriceMessage(model));
    return modelLike(model, { check: () => model.check?.(), generate: (request) => this.generate(model, request) });
  }

  private tool(tool: Tool): Tool {
    const execute: Tool['execute'] = (input, call) =>
      tool.execute(input, {
        ...call,
        charge: (usd) => {
          if (usd > this.free) throw this.runOut();
          call.charge(usd);
          this.pay(usd);
        },
      });
    return { ...tool, execute };
  }

  private get committed(): number {
    return [...this.holds].reduce((total, { cost }) => total + cost, this.spent);
  }

  private get free(): number {
    return (this.cap ?? Infinity) - this.committed;
  }

  private async generate(model: Model, request: ModelRequest): Promise<ModelReply> {
    if (this.cap === undefined) {
      const reply = await model.generate(request);
      this.pay((reply.usage && model.cost?.(reply.usage)) ?? 0);
      return reply;
    }

    const { bound } = addSizes(sizeOfSetup({ ...request, tools: [...request.tools] }), request.messages);
    const wanted = request.maxOutputTokens ?? model.maxOutputTokens ?? DEFAULT_OUTPUT_CAP;
    while (this.holds.size && worstSpend(model, bound, wanted).cost > this.free) {
      await once(this.releases, 'release', { signal: request.signal });
    }
    // With nothing left to wait for, a shorter reply may still fit.
    const fit = fitCall(model, bound, { tokens: Infinity, cost: this.free });
    if ('limit' in fit || this.signal.aborted) throw this.runOut();
    const maxOutputTokens = Math.min(fit.cap, wanted);

    const hold = { cost: worstSpend(model, bound, maxOutputTokens).cost };
    this.holds.add(hold);
    this.save();
    let cost = hold.cost;
    let reply: ModelReply;
    try {
      reply = await model.generate({ ...request, maxOutputTokens });
      if (reply.usage) cost = model.cost?.(reply.usage) ?? 0;
    } catch (error) {
      if (isModelError(error) && !error.billed && !request.signal.aborted) cost = 0;
      throw error;
    } finally {
      this.holds.delete(hold);
      this.pay(cost);
      this.releases.emit('release');
    }
    if (reply.finish === 'length' && maxOutputTokens < wanted) throw this.runOut();
    return reply;
  }

  private pay(usd: number): void {
    this.spent += usd;
    this.save();
  }

  /** The run takes this for an outage, and so stays open for the eval to resume. */
  private runOut(): ModelError {
    this.emptied.abort();
    return new ModelError('provider_unavailable', "The eval's cost cap is reached.", { retryAfterMs: PAUSE_MS });
  }
}
