// A worker's agents, with a real SDK that appends each span to the file in SPANS_FILE as it ends.
import { appendFileSync } from 'node:fs';
import { trace } from '@opentelemetry/api';
import { NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { agent, subagent, tool } from 'perdure';
import { scriptedModel } from 'perdure/testing';
import { z } from 'zod';
import { exporterTo } from './support.js';

const exporter = exporterTo((span) => appendFileSync(process.env.SPANS_FILE, `${JSON.stringify(span)}\n`));
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();

const lookup = tool({
  name: 'lookup',
  description: 'Look up',
  input: z.object({}),
  effect: 'idempotent',
  async execute() {
    trace.getTracer('user').startSpan(`query on ${process.env.WORKER}`).end();
    if (process.env.WORKER === 'first') await new Promise(() => {});
    return 'found';
  },
});

const calls = (name, input = {}) => ({ calls: [{ tool: name, input }] });
const clerk = agent({
  name: 'clerk',
  instructions: 'Look.',
  model: scriptedModel([calls('lookup'), 'Found.'], { id: 'small' }),
  tools: [lookup],
});

export const agents = [
  agent({
    name: 'lead',
    instructions: 'Delegate.',
    model: scriptedModel([calls('clerk', { task: 'Look.' }), 'Done.'], { id: 'large' }),
    tools: [subagent(clerk)],
  }),
];
