import type { TestProject } from 'vitest/node';
import { startThrowaway } from '../../src/embedded/index.js';

declare module 'vitest' {
  interface ProvidedContext {
    /** Whether `DATABASE_URL` is PGlite, which has one database and one session. */
    embeddedDatabase: boolean;
  }
}

/** Test files, and the processes that they start, inherit the two variables. */
export default async function setup(project: TestProject) {
  const postgres = !process.env.DATABASE_URL;
  const services = await startThrowaway({ postgres, temporal: !process.env.TEMPORAL_ADDRESS });
  process.env.DATABASE_URL ||= services.databaseUrl;
  process.env.TEMPORAL_ADDRESS ||= services.temporalAddress;
  project.provide('embeddedDatabase', postgres);
  return services.stop;
}
