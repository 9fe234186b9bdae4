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
create table perdure.tombstones (key_hash bytea primary key);
create function perdure.hash(key text) returns bytea language sql stable return sha256(convert_to(key, 'utf8'));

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
  kind   text not null,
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

-- Every change to a run is one call of this, under the lock on its row, so seq has no gaps and no late commits.
-- See Terms in journal.ts for what it can be asked to check.
create function perdure.append(
  run_key text, heads jsonb, bodies text[], wholes text[], terms jsonb,
  out outcome text, out last_seq int, out written int, out written_at timestamptz,
  out took_next boolean, out next_run text
) language plpgsql
-- Its plans are cached, and one made while a table was small would otherwise go on scanning it.
set enable_seqscan = off
as $$
declare
  r perdure.runs;
  head jsonb;
  lease jsonb := terms -> 'claim';
begin
  written := 0;
  written_at := now();
  if heads @> '[{"type": "run.finished"}]' then
    -- A run that is joining the session must not miss this ending while this misses it. Always taken before a row's lock.
    perform pg_advisory_xact_lock(hashtext(lineage)) from perdure.runs where key = run_key and session is not null;
  end if;
  select * into r from perdure.runs where key = run_key for no key update;
  last_seq := r.seq;
  outcome := case
    when not found then 'gone'
    when r.seq <> (terms ->> 'after')::int then 'changed'
    when r.finished_at is not null and not terms ? 'evenIfFinished' then 'finished'
    when r.halted and terms ? 'unlessHalted' then 'halted'
  end;
  if outcome is not null then return; end if;

  if terms ? 'unless' then
    perform from perdure.journal where run = run_key and name = terms ->> 'unless';
    if found then outcome := 'ruled_out'; return; end if;
  end if;

  -- A crash can lose a bare claim. While the journal has not grown no other attempt has ended, so it is taken again.
  if lease ->> 'action' = 'take' or (lease ->> 'takenAt')::int = r.seq then
    insert into perdure.claims as c
    values (run_key, lease ->> 'name', lease ->> 'token', now() + (lease ->> 'ms')::float8 * interval '1 ms')
    on conflict (run, name) do update set token = excluded.token, until = excluded.until
    where lease ->> 'action' = 'take' and (c.until < now() or c.token = excluded.token);
  end if;

  if lease ->> 'action' in ('take', 'hold') then
    perform from perdure.claims where run = run_key and name = lease ->> 'name' and token = lease ->> 'token';
    if not found then outcome := 'taken'; return; end if;
  elsif lease is not null then
    delete from perdure.claims where run = run_key and name = lease ->> 'name' and token = lease ->> 'token';
    if not found and lease ->> 'action' = 'release' then outcome := 'taken'; return; end if;
  end if;

  took_next := false;
  if lease ? 'next' and not r.halted then
    insert into perdure.claims
    select run_key, key, value, now() + (lease ->> 'ms')::float8 * interval '1 ms' from jsonb_each_text(lease -> 'next')
    where not exists (select from perdure.claims where run = run_key and lease -> 'next' ? name);
    took_next := found;
  end if;

  outcome := 'ok';
  if heads = '[]' then
    -- Nothing rests on a bare claim reaching the disk: any later entry takes it there.
    perform set_config('synchronous_commit', 'off', true);
    return;
  end if;

  for i in 1 .. jsonb_array_length(heads) loop
    head := heads -> (i - 1);
    insert into perdure.journal
    values (run_key, r.seq + 1, r.tenant, head ->> 'name', head ->> 'type', (head ->> 'step')::int, now(),
      bodies[i], wholes[i], head ->> 'fingerprint')
    on conflict (run, name) do nothing;
    continue when not found;
    written := written + 1;
    r.seq := r.seq + 1;

    if head ? 'usage' then
      r.steps := r.steps + (head #>> '{usage,steps}')::int;
      r.tool_calls := r.tool_calls + (head #>> '{usage,toolCalls}')::int;
      r.input_tokens := r.input_tokens + (head #>> '{usage,inputTokens}')::float8;
      r.output_tokens := r.output_tokens + (head #>> '{usage,outputTokens}')::float8;
      r.cached_tokens := r.cached_tokens + (head #>> '{usage,cachedTokens}')::float8;
      r.cost := r.cost + (head #>> '{usage,cost}')::float8;
    end if;

    case head ->> 'type'
      when 'step.finished' then
        r.open_calls := r.open_calls + (head ->> 'calls')::int;
        r.held_seq := null;
      when 'call.finished' then
        r.open_calls := r.open_calls - 1;
        r.held_seq := null;
      when 'model.finished' then r.held_seq := null;
      when 'model.failed', 'run.held' then r.held_seq := r.seq;
      when 'agent.started' then
        r.status := 'running';
        r.held_seq := null;
      when 'run.waiting' then
        insert into perdure.pending select run_key, head ->> 'name', r.tenant, r.root, head ->> 'kind'
        where head ->> 'name' like 'waiting:%';
      when 'pending.settled' then
        delete from perdure.pending where run = run_key and name = replace(head ->> 'name', 'settled:', 'waiting:');
      when 'budget.extended' then
        delete from perdure.pending where run = run_key and kind = 'budget';
      when 'run.finished' then
        r.status := head ->> 'status';
        r.reason := head ->> 'reason';
        r.finished_at := now();
        r.halted := true;
        r.held_seq := null;
        delete from perdure.pending where run = run_key;
        delete from perdure.claims where run = run_key;
      else null;
    end case;
  end loop;

  if terms ? 'wake' then
    r.wake_owed := true;
    r.check_at := least(r.check_at, now() + interval '2 seconds');
  end if;

  update perdure.runs set
    (seq, status, reason, halted, held_seq, open_calls, finished_at, wake_owed, check_at) =
    (r.seq, r.status, r.reason, r.halted, r.held_seq, r.open_calls, r.finished_at, r.wake_owed, r.check_at),
    (steps, tool_calls, input_tokens, output_tokens, cached_tokens, cost) =
    (r.steps, r.tool_calls, r.input_tokens, r.output_tokens, r.cached_tokens, r.cost)
  where key = run_key;
  last_seq := r.seq;

  if heads @> '[{"type": "run.finished"}]' and r.session is not null then
    update perdure.runs set wake_owed = true, check_at = least(check_at, now() + interval '2 seconds')
    where key = (
      select key from perdure.runs
      where session = r.session and lineage = r.lineage and finished_at is null order by ordinal limit 1)
    returning key into next_run;
  end if;
end $$;

-- Whether the run with key 'inner_key' is 'outer_key' or one of its sub-agents, at any depth.
create function perdure.within(inner_key text, outer_key text) returns boolean language sql immutable
return inner_key = outer_key or starts_with(inner_key, outer_key || '~');

-- A run is waiting when a sub-agent is, or when all of its own open calls are.
create function perdure.status(r perdure.runs) returns text language sql stable
return case when r.status <> 'running' then r.status else (
  select case when bool_or(p.run <> r.key) or count(*) >= greatest(r.open_calls, 1) then 'waiting' else 'running' end
  from perdure.pending p where p.root = r.root and perdure.within(p.run, r.key)
) end;

-- Stored JSON as jsonb, with U+FFFD in place of the characters that jsonb refuses.
create function perdure.readable(stored text) returns jsonb language sql immutable
return regexp_replace(replace(stored, '\\', '\u005c'), '\\u(0000|d[89a-f][0-9a-f]{2})', '\\ufffd', 'g')::jsonb;

create view perdure.episodes as
select
  r.id, nullif(r.tenant, '') as tenant, nullif(r.user_id, '') as user_id, r.session, r.agent, r.parent,
  (select string_agg(coalesce(part ->> 'text', '[' || (part ->> 'mediaType') || ']'), E'\n')
    from perdure.journal j, jsonb_array_elements(perdure.readable(j.body) #> '{request,task}') part
    where j.run = r.key and j.name = 'request') as task,
  (select coalesce(jsonb_agg(jsonb_build_object(
      'step', j.step,
      'action', jsonb_build_object('tool', call -> 'tool', 'input', coalesce(perdure.readable(started.body) -> 'input', call -> 'arguments')),
      'status', perdure.readable(ended.body) -> 'status',
      'observation', coalesce(perdure.readable(ended.whole), perdure.readable(ended.body) -> 'output')
    ) order by j.step, position), '[]')
    from perdure.journal j
    cross join jsonb_array_elements(perdure.readable(j.body) -> 'calls') with ordinality as calls (call, position)
    left join perdure.journal started on started.run = j.run and started.name = 'start:' || (call ->> 'id')
    left join perdure.journal ended on ended.run = j.run and ended.name = 'result:' || (call ->> 'id')
    where j.run = r.key and j.type = 'step.finished') as trajectory,
  (select perdure.readable(j.body) #>> '{result,answer}' from perdure.journal j where j.run = r.key and j.name = 'end') as answer,
  coalesce(r.rating, r.status = 'completed') as success,
  perdure.status(r) as status, r.reason, r.steps, r.tool_calls,
  array(select (used -> 'inputTokens')::bigint + (used -> 'outputTokens')::bigint
    from perdure.journal j, jsonb_extract_path(perdure.readable(j.body), 'usage') used
    where j.run = r.key and j.type = 'step.finished' order by j.step) as tokens_per_step,
  r.input_tokens, r.output_tokens, r.cost, r.created_at, r.finished_at
from perdure.runs r;
`;
