/** Gives one vector for each text, in order. */
export type Embedder = (texts: string[]) => Promise<number[][]>;

export interface MemoryOptions {
  facts?: boolean;
  knowledge?: boolean;
  episodes?: boolean;
  embedder?: Embedder;
}
