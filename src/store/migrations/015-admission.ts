import type { Migration } from './migration.js';

export const admission: Migration = {
  sql: `
alter table perdure.runs add column priority text;  -- null for 'normal'

-- One row for each provider key and model, or tool, that has a rate limit in force.
create table perdure.rate_limits (
  key                 text primary key,
  next_at             timestamptz not null default now(), -- the earliest time at which another call may be sent
  overdue_at          timestamptz not null default now(), -- when a call that has waited long may next go out of turn
  used_at             timestamptz not null default now(),
  -- The rest is learned from the provider.
  learned_at          timestamptz,                        -- when it last refused a call, failed or said that little is left
  per_second          float8,                             -- requests; lowered by each refusal, and raised by each call
  lowered_at          timestamptz,
  requests_per_minute float8,                             -- from its headers
  tokens_per_minute   float8,
  is_down             boolean not null default false
) with (fillfactor = 20);

-- The calls that wait for a rate limit, and those that count against its concurrency.
create table perdure.rate_queue (
  run      text not null references perdure.runs on delete cascade,
  name     text not null,                                 -- of the call's claim
  key      text not null,
  token    text,                                          -- of the claim, once admitted; its place is free when that ends
  tenant   text not null,
  priority int not null,                                  -- lower goes first
  round    bigint not null,                               -- a tenant has one call in each round
  seconds  float8 not null,                               -- how much of the limit the call takes
  since    timestamptz not null default clock_timestamp(),
  due_at   timestamptz not null,                          -- when it is expected to ask again
  is_booked boolean not null default false,               -- next_at has been moved for it, and due_at is its turn
  primary key (run, name)
);
create index on perdure.rate_queue (key, priority, round);

create table perdure.batches (
  key         uuid primary key,
  ordinal     bigint generated always as identity,
  tenant      text not null,
  user_id     text not null,
  id          text,                                       -- null until all of its items are stored
  agent       text not null,
  queue       text not null,
  namespace   text not null,
  defaults    text not null,                              -- JSON: what all of its runs' requests share
  concurrency int not null,
  max_cost    float8,
  max_tokens  float8,
  cost        float8 not null default 0,                  -- folded from perdure.charges, like the ledger
  tokens      float8 not null default 0,
  total       int not null default 0,
  running     int not null default 0,
  completed   int not null default 0,
  failed      int not null default 0,
  usage       jsonb not null default '{}',                -- of the runs that have ended
  stopped     text,                                       -- 'cancelled' or 'quota': no more items are started
  paused      boolean not null default false,             -- a run has had to wait for more budget since it was last set
  created_at  timestamptz not null default now(),
  changed_at  timestamptz not null default now(),
  unique (tenant, id)
) with (fillfactor = 50);

create table perdure.batch_items (
  batch    uuid not null references perdure.batches on delete cascade,
  position int not null,
  id       text not null,
  tenant   text not null,
  user_id  text not null,
  state    text not null default 'queued',                -- or 'running', 'completed' or 'failed'
  attempts int not null default 0,
  run      text,                                          -- the key of its latest run
  request  text,                                          -- JSON, kept only while the item may be started from it
  digest   text,                                          -- of its id and what its run is given, to recognise it in a later batch
  content_digest text,                                    -- of the file or row that the command line made it from
  result   text,                                          -- JSON, copied here so that it outlives the run's retention
  primary key (batch, position),
  unique (batch, id)
);
create index on perdure.batch_items (batch, state, position) where state <> 'completed';
`,
};
