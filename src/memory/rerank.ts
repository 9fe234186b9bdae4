// Reorders the best matches by what counting words cannot see: who names which document.
import type { SearchHit } from '../protocol/memory.js';
import { headingOf } from './passages.js';
import { termsOf } from './terms.js';

/** For a document whose whole title is in the query. */
const NAMED_BOOST = 1.25;
/** A document that the best passage refers to often holds the rest of the answer. It closes this much of the gap. */
const REFERRED_SHARE = 0.5;

export function rerank<Hit extends SearchHit>(query: string, hits: Hit[]): Hit[] {
  const asked = phraseOf(query);
  const boosted = hits.map((hit) => (names(asked, hit) ? { ...hit, score: hit.score * NAMED_BOOST } : hit));
  const [best] = boosted.sort(byScore);
  if (!best) return [];
  const [text, title] = [phraseOf(best.text), phraseOf(best.title)];
  return boosted
    .map((hit) => {
      const isReferred = names(text, hit) && !names(title, hit);
      return isReferred ? { ...hit, score: hit.score + (best.score - hit.score) * REFERRED_SHARE } : hit;
    })
    .sort(byScore);
}

export function byScore(one: { score: number }, other: { score: number }): number {
  return other.score - one.score;
}

/** Whether a phrase holds a document's title, less any closing qualifier such as "(2024 edition)". */
function names(phrase: string, { title }: SearchHit): boolean {
  const name = phraseOf(headingOf(title).replace(/\([^()]*\)$/, ''));
  return name.trim() !== '' && phrase.includes(name);
}

function phraseOf(text: string): string {
  return ` ${termsOf(text).join(' ')} `;
}
