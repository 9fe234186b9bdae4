// Finds past runs with similar tasks. A run is indexed as it begins and is joined to its row when searched, so it can
// be recalled the instant that it ends, with its latest rating, and goes when the run is deleted.
import { createHash } from 'node:crypto';
import type { FinalStatus, Reason, RunInfo } from '../protocol/run.js';
import type { Queryable } from '../store/database.js';
import { ownerOf } from './owner.js';
import { byScore } from './rerank.js';
import { rarity } from './terms.js';

export interface IndexedRun {
  key: string;
  run: RunInfo;
  /** The start of its task. */
  task: string;
  terms: string[];
}

export interface PastRun {
  key: string;
  task: string;
  terms: string[];
  status: FinalStatus;
  reason: Reason | null;
  success: boolean;
  isRated: boolean;
  /** JSON. */
  note: string | null;
  toolCalls: number;
}

/** For each term, this many of the latest runs are compared. A rare term thus reaches far back, at a fixed cost. */
const CANDIDATES_PER_TERM = 20;
/** For each term, how many runs may be passed over as unfinished or not permitted. */
const SCANNED_PER_TERM = 500;
/** The share of the shorter task's terms that two similar tasks have in common. */
const MIN_OVERLAP = 0.25;
/** A run that someone judged has more to teach. */
const RATED_BOOST = 1.2;

/** Safe to repeat. After a handoff, it indexes the run for the new agent too. */
export async function indexEpisode(database: Queryable, { key, run, task, terms }: IndexedRun): Promise<void> {
  await database.query(
    `with episode as (
       insert into perdure.past_runs (run, tenant, user_id, permissions, task, terms)
       select key, $2, $3, $4, $5, $6 from perdure.runs where key = $1
       on conflict (run) do update set run = excluded.run returning ordinal)
     insert into perdure.episode_terms (episode, term) select ordinal, unnest($7::bigint[]) from episode
     on conflict do nothing`,
    [key, ...ownerOf(run), run.permissions, task, terms, hashTerms(run, terms)],
  );
}

/**
 * The agent's finished runs for the same tenant and user, most similar first. It leaves out the run's own session,
 * which the model sees anyway, and runs with permissions that this one lacks, whose results it may not see.
 */
export async function similarRuns(database: Queryable, { key, run, terms }: IndexedRun): Promise<PastRun[]> {
  const candidates = await database.query<PastRun>(
    `select distinct on (ordinal) found.* from unnest($1::bigint[]) wanted, lateral (
       select past.* from (
         select episode from perdure.episode_terms where term = wanted order by episode desc limit $7) latest,
       lateral (
         select e.ordinal, key, task, terms, status, reason, coalesce(rating, status = 'completed') as success,
           rating is not null as "isRated", rating_note as note, tool_calls as "toolCalls"
         from perdure.past_runs e join perdure.runs r on r.key = e.run
         where e.ordinal = latest.episode and (e.tenant = $2 and e.user_id = $3 and finished_at is not null
           and key <> $4 and permissions <@ $5) is true and (session = $6) is not true limit 1) past
       limit $8) found
     order by ordinal desc`,
    [hashTerms(run, terms), ...ownerOf(run), key, run.permissions, run.session, SCANNED_PER_TERM, CANDIDATES_PER_TERM],
  );
  return rankBySimilarity(terms, candidates);
}

/** By the cosine of the tasks' terms, weighted by rarity. Ties keep their order. */
function rankBySimilarity(terms: string[], candidates: PastRun[]): PastRun[] {
  const counts = new Map<string, number>();
  for (const term of candidates.flatMap((past) => past.terms)) counts.set(term, (counts.get(term) ?? 0) + 1);
  const weigh = (some: string[]): number =>
    some.reduce((sum, term) => sum + rarity(counts.get(term) ?? 0, candidates.length), 0);
  return candidates
    .flatMap((past) => {
      const shared = past.terms.filter((term) => terms.includes(term));
      if (shared.length < MIN_OVERLAP * Math.min(terms.length, past.terms.length)) return [];
      return { past, score: (weigh(shared) / Math.sqrt(weigh(past.terms))) * (past.isRated ? RATED_BOOST : 1) };
    })
    .sort(byScore)
    .map(({ past }) => past);
}

/** Gives each owner and agent an index of their own, in keys of eight bytes. */
function hashTerms(run: RunInfo, terms: string[]): string[] {
  return terms.map((term) => {
    const hash = createHash('sha256').update(JSON.stringify([...ownerOf(run), run.agent, term]));
    return hash.digest().readBigInt64BE().toString();
  });
}
