import type { SearchHit } from '../protocol/memory.js';
import { headingOf } from './passages.js';
import { termsOf } from './terms.js';

const NAMED_BOOST = 0.25;

/** Reorders the best matches by what counting words cannot see: a query that names a document's whole title. */
export function rerank<Hit extends SearchHit>(query: string, hits: Hit[]): Hit[] {
  const asked = phraseOf(query);
  return hits
    .map((hit) => ({
      ...hit,
      score: hit.score * (asked.includes(phraseOf(headingOf(hit.title))) ? 1 + NAMED_BOOST : 1),
    }))
    .sort((one, other) => other.score - one.score);
}

function phraseOf(text: string): string {
  return ` ${termsOf(text).join(' ')} `;
}
