import { agent, tool } from 'perdure';
import { z } from 'zod';
import { exampleModel } from '../model.js';

const askReviewer = tool({
  name: 'ask_reviewer',
  description: 'Have a person release an order of over $1,000',
  input: z.object({ why: z.string() }),
  effect: 'read',
  approval: true,
  execute: () => 'Released.',
});

export const screener = agent({
  name: 'screener',
  instructions: 'Decide whether this order may ship. One of over $1,000 needs a reviewer to release it.',
  model: exampleModel(({ question, results }) => {
    const isLarge = JSON.parse(question).total > 1000;
    if (isLarge && !results.length) return { calls: [{ tool: 'ask_reviewer', input: { why: 'A large order' } }] };
    return JSON.stringify({ ship: !isLarge || results[0] === 'Released.' });
  }),
  tools: [askReviewer],
  output: z.object({ ship: z.boolean() }),
  budget: { steps: 4 },
});
