// npm install just-bash
// npx perdure run examples/analyst.ts "Write a report on these sales, with a chart." --attach examples/sales.csv
// npx perdure files RUN --out report
import { type Agent, agent } from 'perdure';
import { workspace } from 'perdure/tools';
import { exampleModel } from './model.js';

// What the scripted model runs. A real one writes its own commands.
const COMMANDS = [
  'head -n 3 *.csv; csv2sql *.csv sales | sqlite3 sales.db',
  String.raw`
totals='with totals as (
  select region, sum(revenue) as total, 30 * row_number() over (order by sum(revenue) desc) as y from sales group by region)'
{
  printf '# Sales by region\n\n![Chart](chart.svg)\n\n| Region | Revenue |\n| --- | ---: |\n'
  sqlite3 sales.db "$totals select printf('| %s | %s |', region, total) from totals order by y"
} > report.md
bar='<text x="10" y="%d">%s</text><rect x="70" y="%d" width="%d" height="22" fill="steelblue"/>'
{
  echo '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 460 140" font-family="sans-serif">'
  sqlite3 sales.db "$totals select printf('$bar', y, region, y - 16, 380 * total / max(total) over ()) from totals order by y"
  echo '</svg>'
} > chart.svg
sqlite3 -separator ' ' sales.db "$totals select region, total from totals order by y limit 1"
rm sales.db`,
];

export const analyst: Agent<string> = agent({
  name: 'analyst',
  instructions: 'Analyse the attached data. Save your findings as report.md, and a chart as chart.svg.',
  model: exampleModel(({ files, results }) => {
    if (!files) return 'Attach a CSV file with the columns month, region and revenue.';
    const command = COMMANDS[results.length];
    if (command) return { calls: [{ tool: 'bash', input: { command } }] };
    const [region, revenue] = JSON.parse(results.at(-1) as string).stdout.split(/\s/);
    return `${region} sold the most, at ${revenue}. See report.md and chart.svg.`;
  }),
  tools: [workspace()],
});
