import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Agent } from '../agent/agent.js';
import { rosterOf } from '../agent/roster.js';
import { digest } from '../store/encoding.js';

/**
 * Marks an eval as unfinished. Its runs are in Postgres, under ids made from the eval's, so this holds only that id
 * and what has been spent.
 */
export class Checkpoint {
  readonly id: string;
  readonly spent: number;
  readonly isResumed: boolean;
  private readonly path: string;

  constructor({ folder, fingerprint, fresh }: { folder: string; fingerprint: string; fresh: boolean }) {
    mkdirSync(folder, { recursive: true });
    this.path = join(folder, `unfinished-${fingerprint}.json`);
    this.isResumed = !fresh && existsSync(this.path);
    const saved = this.isResumed ? JSON.parse(readFileSync(this.path, 'utf8')) : {};
    this.id = saved.id ?? randomBytes(4).toString('hex');
    this.spent = saved.spent ?? 0;
    this.save(this.spent);
  }

  /** Synchronous, so that money is written down before it is spent. */
  save(spent: number): void {
    const draft = `${this.path}.${process.pid}`;
    writeFileSync(draft, JSON.stringify({ id: this.id, spent }));
    renameSync(draft, this.path);
  }

  remove(): void {
    rmSync(this.path, { force: true });
  }
}

/** The same while the agents and the rest are. Of a function it sees the text, and not what that calls. */
export function fingerprintOf(agent: Agent, rest: unknown): string {
  const outlines = new Map<object, unknown>();
  const outline = (value: unknown): unknown => {
    if (typeof value === 'function') return String(value);
    if (typeof value !== 'object' || value === null) return value;
    if ('generate' in value) return [Reflect.get(value, 'id'), Reflect.get(value, 'maxOutputTokens')];
    if ('_zod' in value) return 'a schema';
    if (value instanceof Map) return outline([...value]);
    // What is met again may be in a circle.
    if (outlines.has(value)) return outlines.get(value);
    outlines.set(value, outlines.size);
    return Object.entries(value).map(([key, field]) => [key, outline(field)]);
  };
  // A toolset holds its connections, which are no part of the agent.
  const agents = [...rosterOf([agent]).values()].map((each) => ({ ...each, toolsets: each.toolsets.length }));
  return digest(outline([agents, rest])).slice(0, 16);
}
