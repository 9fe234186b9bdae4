import { spawnSync } from 'node:child_process';
import { compare, renderReport } from 'perdure/evals';
import { chromium } from 'playwright-core';
import { expect, onTestFinished, test } from 'vitest';
import { metricsOf } from '../../src/evals/metrics.js';
import { NO_USAGE } from '../../src/protocol/usage.js';
import { lacks } from '../support/programs.js';

const MARKUP = `"'></title></pre><img src=x onerror="document.title='run'"><script>document.title='run'</script>`;

function resultOf(...passes) {
  const call = { id: '1.1', tool: MARKUP, input: { MARKUP }, status: 'ok', output: MARKUP, durationMs: 1 };
  const results = passes.map((passed, index) => ({
    id: `${MARKUP}${index}`,
    trial: 1,
    task: MARKUP,
    expected: MARKUP,
    answer: MARKUP,
    note: MARKUP,
    status: 'completed',
    passed,
    score: Number(passed),
    usage: NO_USAGE,
    durationMs: 5,
    steps: [{ step: 1, agent: MARKUP, text: MARKUP, calls: [call] }],
  }));
  return { ...metricsOf(results), id: 'id', agent: MARKUP, model: MARKUP, warnings: [MARKUP], results };
}

test.skipIf(lacks('chromium'))('the report shows markup as text, and needs no other file', async () => {
  const executablePath = spawnSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).stdout.trim();
  const browser = await chromium.launch({ executablePath });
  onTestFinished(() => browser.close());
  const page = await browser.newPage();
  const result = resultOf(true, false);
  await page.setContent(renderReport(result, compare(resultOf(true, true), result)));

  expect(await page.locator('script, img, link, [src]').count()).toBe(0);
  await page.getByLabel('Only those that did not pass').check();
  await page.locator('summary:visible').click();
  expect(await page.locator('details[open] dt:text-is("Answer") + dd').innerText()).toBe(MARKUP);
  expect(await page.locator('figure').count()).toBe(4);
});
