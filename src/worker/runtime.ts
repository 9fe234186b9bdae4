import { type LogLevel, type LogMetadata, Runtime, type Logger as TemporalLogger } from '@temporalio/worker';
import type { Logger } from 'pino';

/** Temporal has one runtime in a process. If the application has made its own, that one stays. */
export function installRuntime(logger: Logger): void {
  try {
    Runtime.install({
      logger: adapt(logger),
      // The default would swallow the application's Ctrl-C.
      shutdownSignals: [],
      telemetryOptions: { logging: { filter: { core: 'ERROR', other: 'ERROR' }, forward: {} } },
    });
  } catch (error) {
    if ((error as Error).name !== 'IllegalStateError') throw error;
  }
}

/** Only Temporal's errors are shown by default: it warns of each retry and each failed run, which we report ourselves. */
function adapt(logger: Logger): TemporalLogger {
  const log = (level: LogLevel, message: string, meta?: LogMetadata): void =>
    logger[level === 'ERROR' ? 'error' : level === 'WARN' ? 'debug' : 'trace'](
      { ...meta, run: meta?.workflowId },
      message,
    );
  const at =
    (level: LogLevel): TemporalLogger['info'] =>
    (message, meta) =>
      log(level, message, meta);
  return { log, trace: at('TRACE'), debug: at('DEBUG'), info: at('INFO'), warn: at('WARN'), error: at('ERROR') };
}
