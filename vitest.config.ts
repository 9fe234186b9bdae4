import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

const root = fileURLToPath(new URL('.', import.meta.url));
/** The tests that are slow, or need other programs. `npm test` leaves them to `npm run test:extended`, which CI runs too. */
const EXTENDED = [
  'tests/extended/**/*.test.ts',
  'tests/durability/{chaos,deploy,outage,shutdown,stall}.test.ts',
  'tests/telemetry/{command,kill}.test.ts',
  'tests/{composition/checks,evals/commands,memory/files,tools/whole-runs,tools/mcp-waits}.test.ts',
];

export default defineConfig({
  resolve: {
    alias: [
      { find: /^perdure$/, replacement: `${root}src/index.ts` },
      { find: /^perdure\/workflow$/, replacement: `${root}workflows/run-agent.ts` },
      { find: /^perdure\/workflows$/, replacement: `${root}workflows/index.ts` },
      { find: /^perdure\/([a-z]+)$/, replacement: `${root}src/$1/index.ts` },
    ],
  },
  test: {
    include: process.env.EXTENDED ? EXTENDED : ['tests/**/*.test.ts', ...EXTENDED.map((files) => `!${files}`)],
    globalSetup: 'tests/support/global-setup.ts',
    // Enough to keep two cores busy. Each file runs workers beside Temporal and Postgres, so more would starve them.
    maxWorkers: process.env.EXTENDED ? 4 : 3,
    testTimeout: process.env.EXTENDED ? 300_000 : 60_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 30_000, interval: 25 } },
  },
});
