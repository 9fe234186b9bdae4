#!/usr/bin/env node
// Declares the commands. Each one's code is imported only when it runs, which keeps --help instant.
import { createRequire } from 'node:module';
import { Command, Option } from 'commander';
import { dollars, json, positiveInteger, repeated, share, wholeNumber } from './arguments.js';
import { loadDotenv } from './dotenv.js';
import { exit, reportError } from './exit.js';
import { stderr } from './terminal.js';

const program = new Command('perdure')
  .description('Durable AI agents on Temporal and Postgres')
  .version(createRequire(import.meta.url)('perdure/package.json').version)
  .configureOutput({ writeErr: stderr.write })
  .helpCommand(false)
  .hook('preAction', loadDotenv);

const AGENTS_FILE = 'a TypeScript or JavaScript module that exports agents';
const RUN_ID = "the run's id, or tenant/id if several tenants use it";

function withBudget(command: Command): Command {
  return command
    .option('--steps <count>', 'limit on steps (model calls that may use tools)', wholeNumber)
    .option('--tool-calls <count>', 'limit on tool calls', wholeNumber)
    .option('--tokens <count>', 'limit on input plus output tokens', wholeNumber)
    .option('--cost <usd>', 'limit on cost, in USD', dollars)
    .option('--time <duration>', 'limit on working time, such as 5m');
}

function withStartOptions(command: Command, { session = true } = {}): Command {
  if (session) command.option('--session <id>', 'start or continue the conversation with this id');
  command
    .option('--agent <name>', 'the agent to use, if the file exports several')
    .option('--tenant <name>', 'the tenant that the run belongs to')
    .option('--user <name>', 'the user that the run belongs to')
    .option('--permission <name>', 'grant a permission; may be repeated', repeated)
    .option('--context <json>', "the run's context, for the agent's instructions and tools to read", json);
  return withBudget(command.optionsGroup("Budget, overriding the agent's:"));
}

program.commandsGroup('Develop:');

program
  .command('init')
  .description('create a starter agents.ts and agents.test.ts')
  .action(async () => (await import('./commands/init.js')).init());

withStartOptions(
  program
    .command('run')
    .argument('<file>', AGENTS_FILE)
    .argument('<task>', 'what the agent should do')
    .option('--charset <name>', 'the encoding of attached text files that are not UTF-8, such as gbk')
    .option('--attach <file>', 'attach a file to the task; may be repeated', repeated)
    .option('--json', 'print the result as JSON'),
)
  .description('run one task, and print the answer')
  .action(async (file, task, flags) => (await import('./commands/run.js')).run(file, task, flags));

program
  .command('resume')
  .argument('<file>', AGENTS_FILE)
  .argument('<id>', RUN_ID)
  .description('continue a run that "run" or "chat" left unfinished')
  .option('--json', 'print the result as JSON')
  .action(async (file, id, flags) => (await import('./commands/run.js')).resume(file, id, flags));

withStartOptions(
  program
    .command('batch')
    .argument('<file>', AGENTS_FILE)
    .argument('<items>', 'a CSV, JSON Lines or JSON file of tasks, or a folder of documents')
    .option('--out <file>', 'write the results as .csv or .jsonl (default: JSON Lines on standard output)')
    .option('--charset <name>', 'the encoding of items that are not UTF-8, such as gbk')
    .option('--task <text>', 'instructions to prepend to each item')
    .addOption(
      new Option('--pdf <how>', 'how to send PDFs (default: attach those that have more than text)').choices([
        'text',
        'attach',
      ]),
    )
    .option('--max-cost <usd>', 'the most that the whole batch may cost, in USD', dollars)
    .option('--concurrency <count>', 'how many runs execute at once (default: 100)', positiveInteger)
    .option('--retry-failed', 'retry the items that failed, from their last step')
    .option('--keep-results', 'resume even though the agent has changed since some items completed')
    .option(
      '--skip-repeats',
      'take the earlier result for an item whose file or row has run before, under any name or options',
    )
    .option('--run-changed', 'run edited, renamed or moved items again, although that may repeat their writes')
    .option('--fresh', 'start over instead of resuming'),
  { session: false },
)
  .description('run an agent on each row of a file, or each document in a folder')
  .action(async (file, items, flags) => (await import('./commands/batch.js')).batch(file, items, flags));

withStartOptions(program.command('chat').argument('<file>', AGENTS_FILE))
  .description('chat with an agent in the terminal')
  .action(async (file, flags) => (await import('./commands/chat.js')).chat(file, flags));

program
  .command('dev')
  .argument('<file>', AGENTS_FILE)
  .description('run local services, the console and a worker that reloads when your code changes')
  .option('--port <number>', 'the port of the HTTP API and the console (default: 8080, or any free port)', wholeNumber)
  .option('--permission <name>', 'grant a permission to runs started in the console; may be repeated', repeated)
  .action(async (file, flags) => (await import('./commands/dev.js')).dev(file, flags));

program.commandsGroup('Test:');

program
  .command('doctor')
  .argument('<file>', AGENTS_FILE)
  .description('check Postgres and Temporal, and make a few tiny real calls to each model')
  .option('--json', 'print JSON')
  .action(async (file, flags) => (await import('./commands/doctor.js')).doctor(file, flags));

withStartOptions(
  program
    .command('eval')
    .argument('<file>', AGENTS_FILE)
    .argument('<cases>', 'a CSV, JSON Lines or JSON file of test cases')
    .option('--scorer <name>', "exact, f1, hotpotqa, gaia or judge (default: the file's scorer, or the benchmark's)")
    .option('--rubric <text>', 'tell the judge model what a correct answer is')
    .option('--threshold <share>', 'the lowest score that passes (default: 0.5)', share)
    .option('--charset <name>', 'the encoding of the cases, such as windows-1252 (default: UTF-8)')
    .option('--trials <count>', 'how many times to run each case (default: 1)', positiveInteger)
    .option('--limit <count>', 'use only this many cases, from the start', wholeNumber)
    .option('--concurrency <count>', 'how many runs execute at once (default: 8)', positiveInteger)
    .option('--max-cost <usd>', 'the most that the whole eval may cost, in USD, including the judge', dollars)
    .option('--live', 'allow real side effects from tools, hooks and memory')
    .option('--fresh', 'start over instead of resuming')
    .option('--compare <file>', 'compare with an earlier result file')
    .option('--min-pass <share>', 'exit with code 1 below this pass rate, such as 0.9 or 90%', share)
    .option('--out <file>', 'save the result here (default: in .perdure/evals)')
    .option('--report <file>', 'save the HTML report here (default: in .perdure/evals)')
    .option('--json', 'print the result as JSON'),
  { session: false },
)
  .description('run an agent on a file of test cases, and score its answers')
  .action(async (file, cases, flags) => (await import('./commands/eval.js')).runEval(file, cases, flags));

program
  .command('replay')
  .argument('[file]', AGENTS_FILE)
  .argument('[run]', 'a run id, or a recording saved with --save')
  .description('replay a past run against the current agent, and report the first difference')
  .option('--save <file>', 'also save the run as a recording')
  .option('--ignore <part>', 'ignore changes to "instructions", "tools" or "output"; may be repeated', repeated)
  .option(
    '--histories',
    "instead, check that the task queue's open workflows are compatible with this version of Perdure",
  )
  .option('--json', 'print JSON')
  .action(async (file, run, flags) => (await import('./commands/replay.js')).runReplay(file, run, flags));

program.commandsGroup('Inspect and control runs:');

function withRunFilters(command: Command): Command {
  return command
    .optionsGroup('Filters:')
    .option('--agent <name>', 'only runs of this agent')
    .option('--agent-version <version>', 'only runs of this agent version')
    .option('--status <status>', 'only runs with this status; may be repeated', repeated)
    .option('--reason <reason>', 'only runs that ended, or are held up, for this reason')
    .option('--held-up', 'only runs that cannot continue for now, and are being retried')
    .option('--since <time>', 'only runs started since this time, such as 2h or 2027-03-31T14:00:00Z')
    .option('--until <time>', 'only runs started before this time')
    .option('--metadata <name=value>', 'only runs with this metadata; may be repeated', repeated)
    .option('--search <words>', 'only runs whose task has these words near its start')
    .option('--session <id>', 'only runs in this session')
    .option('--tenant <name>', 'only runs of this tenant')
    .option('--user <name>', 'only runs of this user')
    .optionsGroup('Options:');
}

withRunFilters(program.command('runs'))
  .description('list runs, newest first')
  .option('--limit <count>', 'how many runs to list', wholeNumber, 20)
  .option('--before <cursor>', 'list the next page, from the cursor that the previous page printed')
  .option('--json', 'print JSON')
  .action(async (flags) => (await import('./commands/runs.js')).runs(flags));

program
  .command('show')
  .argument('<id>', RUN_ID)
  .description("print a run's steps, and what it is waiting for")
  .option('-f, --follow', 'keep printing until the run ends')
  .option('--trace', 'print one row for each model call and tool call')
  .option('--json', 'print JSON, with full inputs and outputs')
  .action(async (id, flags) => (await import('./commands/show.js')).show(id, flags));

program
  .command('files')
  .argument('<id>', RUN_ID)
  .argument('[paths...]', 'files to download')
  .description("list the files in a run's workspace, or download them")
  .option('--out <folder>', 'download into this folder (default: the current folder, if paths are given)')
  .option('--force', 'overwrite local files that differ')
  .option('--json', 'print the list as JSON')
  .action(async (id, paths, flags) => (await import('./commands/files.js')).files(id, paths, flags));

const steerCommand = (name: string, description: string, id = '<id>'): Command =>
  program.command(name).description(description).argument(id, RUN_ID).option('--json', 'print JSON');
const pendingCommand = (name: string, description: string): Command =>
  steerCommand(name, description)
    .argument('[pending]', 'the id of the pending item, such as 2.1, if the run has several')
    .option('--by <name>', 'the name to record as who decided (default: your OS user name)');

pendingCommand('approve', 'approve a tool call that is waiting')
  .option('--input <json>', "override the model's input", json)
  .action(async (id, pending, flags) => (await import('./commands/steer.js')).approve(id, pending, flags));

pendingCommand('reject', 'reject a tool call, or decline a question')
  .option('--reason <text>', 'the reason, which the model reads')
  .action(async (id, pending, flags) => (await import('./commands/steer.js')).reject(id, pending, flags));

pendingCommand('resolve', 'answer a question, or supply the output of a deferred call')
  .option('--output <text>', 'the answer')
  .addOption(new Option('--output-json <json>', 'the answer, as JSON').argParser(json).conflicts('output'))
  .action(async (id, pending, flags) => (await import('./commands/steer.js')).resolve(id, pending, flags));

steerCommand('send', 'send a message, which the model reads at its next step')
  .argument('<message>', 'the text to send')
  .action(async (id, message, flags) => (await import('./commands/steer.js')).send(id, message, flags));

withBudget(steerCommand('extend', "add to a run's budget"))
  .argument('[pending]', 'the id of a budget pause; nothing is added if someone else has ended it')
  .action(async (id, pending, flags) => (await import('./commands/steer.js')).extend(id, pending, flags));

const bulkCommand = (name: string, description: string): Command =>
  withRunFilters(steerCommand(name, description, '[id]'))
    .option('-y, --yes', 'skip the confirmation before acting on several runs')
    .option('--dry-run', 'list the matching runs, and change nothing');

bulkCommand('cancel', 'cancel a run and its sub-agents, or all runs that match the filters').action(async (id, flags) =>
  (await import('./commands/bulk.js')).cancel(id, flags),
);

bulkCommand('retry', 'retry a failed run from its last step, or all runs that match the filters').action(
  async (id, flags) => (await import('./commands/bulk.js')).retry(id, flags),
);

withBudget(steerCommand('fork', "start a new run that continues from one of a run's steps"))
  .option('--step <number>', 'continue after this step (default: the last)', wholeNumber)
  .option('--message <text>', 'a message that the model reads before it continues')
  .action(async (id, flags) => (await import('./commands/steer.js')).fork(id, flags));

program.commandsGroup('Operate:');

program
  .command('worker')
  .argument('<file>', AGENTS_FILE)
  .description('run a worker that connects to DATABASE_URL and TEMPORAL_ADDRESS')
  .option('--concurrency <count>', 'the most model calls and tool calls at once (default: 1000)', positiveInteger)
  .option(
    '--cached-workflows <count>',
    "how many runs' workflows stay in memory (default: 400, or more with local agents)",
    wholeNumber,
  )
  .option('--retention <duration>', 'delete runs this long after they end (default: never)')
  .option('--drain-time <duration>', 'how long calls may keep running after SIGTERM (default: 5m)')
  .option('--block-timeout <duration>', 'exit if the event loop is blocked for this long (default: 1m)')
  .option('--monitor-port <port>', 'serve /health, /live and /metrics on this port (default: off)', wholeNumber)
  .option('--monitor-host <host>', 'the address to serve them on (default: 127.0.0.1)')
  .hook('preAction', async () => (await import('./heap.js')).limitHeapGrowth())
  .action(async (file, flags) => (await import('./commands/worker.js')).worker(file, flags));

program
  .command('serve')
  .description('run the HTTP API and the console, connected to DATABASE_URL and TEMPORAL_ADDRESS')
  .option('--port <number>', 'the port to listen on (default: 8080)', wholeNumber)
  .option('--host <address>', 'the address to listen on (default: 127.0.0.1)')
  .option('--origin <url>', 'allow this origin to call the API (CORS); may be repeated', repeated)
  .option('--chat-timeout <duration>', 'how long POST /v1/agent/chat waits for an answer (default: 25s)')
  .option('--temporal-ui <url>', "the URL of the namespace in Temporal's UI, for the console's links")
  .optionsGroup('Limits:')
  .option('--body-bytes <count>', 'the largest request body, in bytes (default: 1048576)', wholeNumber)
  .option('--requests-per-minute <count>', 'requests per minute for each tenant (default: 3000)', wholeNumber)
  .option('--open-streams <count>', 'open event streams for each tenant (default: 1000)', wholeNumber)
  .option('--active-runs <count>', 'unfinished runs for each tenant (default: 1000)', wholeNumber)
  .optionsGroup('To accept JWTs as well as keys:')
  .option('--jwks-url <url>', "the URL of the issuer's public keys (JWKS)")
  .option('--jwt-issuer <name>', 'the "iss" that tokens must have; may be repeated', repeated)
  .option('--jwt-audience <name>', 'the audience that tokens must have; may be repeated', repeated)
  .option('--jwt-audience-claim <name>', 'the claim that contains the audience (default: aud)')
  .option('--jwt-tenant-claim <name>', 'the claim that names the tenant (default: tenant)')
  .option('--jwt-tenant <name>', 'a fixed tenant for all tokens, instead of a claim')
  .option('--jwt-user-claim <name>', 'the claim that names the user (default: sub)')
  .option(
    '--jwt-permission-claim <name>',
    'a claim that lists rights, permissions or roles; may be repeated (default: scope, permissions)',
    repeated,
  )
  .option(
    '--jwt-role <role=names>',
    'map a role to rights and permissions, as in admin=perdure:tenant,refunds; may be repeated',
    repeated,
  )
  .action(async (flags) => (await import('./commands/serve.js')).serve(flags));

const keys = program.command('keys').description("manage the HTTP API's keys");

keys
  .command('create')
  .description('create an API key, and print it once')
  .option('--tenant <name>', 'the tenant whose runs the key can see and start')
  .option('--user <name>', "restrict the key to this user's runs (default: the whole tenant's)")
  .option('--all-tenants', "create an operator's key, which sees every run")
  .option('--name <name>', 'the name to record when the key approves, rejects or answers')
  .option('--right <right>', 'grant a right: approve, tool-data, context, budget or manage; may be repeated', repeated)
  .option('--permission <name>', 'grant a permission to the runs it starts; may be repeated', repeated)
  .option('--json', 'print JSON')
  .action(async (flags) => (await import('./commands/keys.js')).create(flags));

keys
  .command('list')
  .description('list keys, without their secrets')
  .option('--tenant <name>', 'only keys of this tenant')
  .option('--user <name>', 'only keys of this user')
  .option('--json', 'print JSON')
  .action(async (flags) => (await import('./commands/keys.js')).list(flags));

keys
  .command('revoke <id>')
  .description('revoke a key, given its id or the key itself')
  .option('--json', 'print JSON')
  .action(async (id, flags) => (await import('./commands/keys.js')).revoke(id, flags));

program
  .command('migrate')
  .description('create or update the tables in DATABASE_URL')
  .action(async () => (await import('./commands/migrate.js')).migrate());

const memory = program.command('memory').description('manage the documents that agents search');
const memoryCommand = (usage: string): Command =>
  memory
    .command(usage)
    .option('--tenant <name>', 'the tenant that owns the documents (default: no tenant)')
    .option('--user <name>', 'the user who owns the documents (default: shared within the tenant)')
    .option('--from <file>', 'use the embedder of the agent in this file')
    .option('--agent <name>', 'the agent to use, if the file exports several')
    .option('--json', 'print JSON');

memoryCommand('add <paths...>')
  .description('add or replace files and folders: Markdown, text, HTML, PDF, Word, Excel, CSV and JSON')
  .option('--charset <name>', 'the encoding of the text files that are not UTF-8, such as gbk')
  .action(async (paths, flags) => (await import('./commands/memory.js')).add(paths, flags));

memoryCommand('search <query...>')
  .description('show the best passage of each matching document')
  .option('--limit <count>', 'how many documents to show (default: 5)', wholeNumber)
  .action(async (words, flags) => (await import('./commands/memory.js')).search(words, flags));

memoryCommand('remove <ids...>')
  .description('remove documents by id, or all documents that came from a file')
  .action(async (ids, flags) => (await import('./commands/memory.js')).remove(ids, flags));

// As when piped into `head`: the reader has closed the pipe.
process.stdout.on('error', () => process.exit());
await program.parseAsync().catch(reportError);
await exit();
