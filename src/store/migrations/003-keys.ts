export const keys: string = `
-- A key is 256 random bits, so a fast hash of it is as hard to reverse as a slow one.
create table perdure.keys (
  id          text primary key,
  hash        bytea not null unique,
  name        text,
  tenant      text,                             -- null for an operator's key, which sees every tenant
  user_id     text,
  rights      text[] not null,
  permissions text[] not null,
  created_at  timestamptz not null default now(),
  revoked_at  timestamptz
);

-- For the limit on active runs, and for costs by day.
create index on perdure.runs (tenant) where finished_at is null and parent is null;
create index on perdure.runs using brin (created_at);
`;
