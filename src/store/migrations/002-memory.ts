export const memory: string = `
create table perdure.facts (
  tenant     text not null,
  user_id    text not null,
  entity     text not null,
  key        text not null,
  value      text not null,                     -- JSON
  folded     text not null,                     -- the entity in lower case, whatever the server's locale
  terms      text[] not null,
  updated_at timestamptz not null default now(),
  primary key (tenant, user_id, entity, key)
);
create index on perdure.facts (tenant, user_id, folded);
create index on perdure.facts (tenant, user_id, updated_at);

-- One owner's knowledge. Writers take turns by locking this row.
create table perdure.collections (
  id          int generated always as identity primary key,
  tenant      text not null,
  user_id     text not null,
  next_number int not null default 0,           -- passage numbers are never reused
  passages    int not null default 0,
  length      float8 not null default 0,        -- of all passages, in terms
  spaces      text[] not null default '{}',     -- that its documents' vectors are in
  unique (tenant, user_id)
);

create table perdure.documents (
  collection   int not null references perdure.collections on delete cascade,
  id           text collate "C" not null,
  title        text not null,
  source       text collate "C",
  digest       text not null,
  space        text,
  first_number int not null,                    -- its passages are numbered in a row
  last_number  int not null,
  primary key (collection, id)
);
create index on perdure.documents (source) where source is not null;
create index on perdure.documents (space, collection) where space is not null;

-- Their vectors are in perdure.vectors_N, made on first use: pgvector is optional, and indexes one size at a time.
create table perdure.passages (
  collection int not null references perdure.collections on delete cascade,
  number     int not null,
  document   text collate "C" not null,
  text       text not null,
  primary key (collection, number)
);

-- The inverted index: where a term occurs within one block of passage numbers. See src/memory/postings.ts.
create table perdure.postings (
  collection int not null,                      -- no foreign key, whose check would be most of the cost of adding
  block      int not null,
  term       text collate "C" not null,
  entries    bytea not null,
  primary key (collection, term, block)
);
alter table perdure.postings alter entries set storage external;

create table perdure.past_runs (
  run         text primary key references perdure.runs on delete cascade,
  ordinal     bigint generated always as identity unique,
  tenant      text not null,
  user_id     text not null,
  permissions text[] not null,
  task        text not null,                    -- its start
  terms       text[] not null
);
create index on perdure.past_runs (tenant, user_id);

create table perdure.episode_terms (
  episode bigint not null references perdure.past_runs (ordinal) on delete cascade,
  term    bigint not null,                      -- hashed with the tenant, user and agent
  primary key (term, episode)
);
create index on perdure.episode_terms (episode);
`;
