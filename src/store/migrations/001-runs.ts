export const runs: string = String.raw`
-- Throughout, '' stands for "no tenant" or "no user", so that plain equality and unique indexes work.
create table perdure.runs (
  key           text primary key,               -- the workflow id: the id, after its tenant if it has one
  ordinal       bigint generated always as identity unique,
  tenant        text not null,
  id            text not null,
  user_id       text not null,
  session       text,
  agent         text not null,
  queue         text not null,
  parent        text,                           -- for a sub-agent, the key of the run that called it
  root          text not null,
  lineage       text not null,                  -- shared by a session's runs, their sub-agents and their forks
  digest        text not null,                  -- of what a second start with this id must match
  title         text not null,
  status        text not null default 'queued', -- never 'waiting', which perdure.status() derives
  reason        text,
  halted        boolean not null default false, -- no new work may start
  seq           int not null default 0,         -- of the last journal entry
  held_seq      int,                            -- of the entry that says why the run is held up
  open_calls    int not null default 0,
  steps         int not null default 0,
  tool_calls    int not null default 0,
  input_tokens  float8 not null default 0,
  output_tokens float8 not null default 0,
  cached_tokens float8 not null default 0,
  cost          float8 not null default 0,
  rating        boolean,
  rating_note   text,                           -- JSON
  wake_owed     boolean not null default false, -- the workflow may not have heard of the last change
  check_at      timestamptz not null default now() + interval '5 seconds',
  created_at    timestamptz not null default now(),
  finished_at   timestamptz
) with (fillfactor = 70);
create index on perdure.runs (id);
create index on perdure.runs (tenant, ordinal) where tenant <> '';
create index on perdure.runs (user_id, ordinal) where user_id <> '';
create index on perdure.runs (session, ordinal) where session is not null;
create index on perdure.runs (root) where parent is not null;
create index on perdure.runs (queue, check_at) where finished_at is null;
create index on perdure.runs (finished_at) where finished_at is not null;

-- Temporal forgets an id after its retention, so this is what keeps a deleted run from starting again.
create table perdure.tombstones (key text primary key);

-- JSON is kept as text: jsonb refuses NUL and lone surrogates, and reorders keys.
create table perdure.journal (
  run         text not null references perdure.runs on delete cascade,
  seq         int not null,
  tenant      text not null,
  name        text not null,                    -- says what the entry is for, so that the first write wins
  type        text not null,
  step        int,
  at          timestamptz not null,
  body        text not null,
  whole       text,                             -- a tool's output, when the body holds only what the model sees
  fingerprint text,                             -- of a write whose outcome is unknown
  primary key (run, seq),
  unique (run, name)
);
create index on perdure.journal (fingerprint) where fingerprint is not null;
create index on perdure.journal (run, type, seq)
  where type in ('agent.started', 'budget.extended', 'plan.updated', 'context.compacted');

-- Who is making a model call or tool call now. A claim lapses unless its worker renews it.
create table perdure.claims (
  run   text not null,
  name  text not null,
  token text not null,
  until timestamptz not null,
  primary key (run, name)
);

-- An index of the 'run.waiting' entries that nobody has settled.
create table perdure.pending (
  run    text not null references perdure.runs on delete cascade,
  name   text not null,
  tenant text not null,
  root   text not null,
  primary key (run, name)
);
create index on perdure.pending (root);

create table perdure.agents (
  queue       text not null,
  name        text not null,
  description text,
  budget      jsonb not null,
  seen_at     timestamptz not null default now(),
  primary key (queue, name)
);

create table perdure.schedules (
  key     text primary key,
  tenant  text not null,
  user_id text not null,
  request text not null
);
`;
