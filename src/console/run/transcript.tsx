import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Part, RunDescription, RunResult } from '../../client/index.js';
import { count, dataText, duration, preview, words } from '../format.js';
import { Badge, Icon } from '../widgets.js';
import type { Call, Item, Step, Timeline } from './timeline.js';

/** Only this many items are in the page at once, which keeps a long run quick. */
const WINDOW = 100;

interface Props {
  path: string;
  run?: RunDescription;
  timeline: Timeline;
  /** Leaves out each step's figures. */
  isBrief?: boolean;
}

export function Transcript({ path, run, timeline, isBrief }: Props): VNode {
  const { items, draft, result } = timeline;
  // Left unset, the window follows the end of the run.
  const [pinned, setPinned] = useState<number>();
  const latest = Math.max(0, items.length - WINDOW);
  const first = pinned ?? latest;
  const moveTo = (index: number): void => setPinned(index >= latest ? undefined : Math.max(0, index));
  const pager = (label: string, index: number): VNode => (
    <button type="button" onClick={() => moveTo(index)}>
      {label}
    </button>
  );

  return (
    <div class={isBrief ? 'transcript brief' : 'transcript'}>
      {first > 0 && (
        <div class="row gap">
          {pager('First', 0)} {pager('Earlier', first - WINDOW)} <span class="muted">{count(first)} earlier</span>
        </div>
      )}
      {items.slice(first, first + WINDOW).map((item) => (
        <Entry key={item.seq} item={item} path={path} />
      ))}
      {pinned !== undefined && (
        <div class="row gap">
          {pager('Later', first + WINDOW)} {pager('Latest', latest)}
        </div>
      )}
      {!result && (draft || run?.status === 'running' || run?.status === 'queued') && (
        <section class="step">
          <span class="marker working" />
          {draft ? <p class="prose">{draft}</p> : <p class="muted">{progressOf(run)}</p>}
        </section>
      )}
      {result && <Ending result={result} />}
    </div>
  );
}

function progressOf(run: RunDescription | undefined): string {
  return run?.heldUp?.message ?? (run?.status === 'queued' ? 'Queued…' : 'Working…');
}

function Entry({ item, path }: { item: Item; path: string }): VNode {
  if (item.kind === 'step') return <StepEntry step={item} path={path} />;
  if (item.kind === 'message') return <Message content={item.content} />;
  if (item.kind === 'note') return <p class="note">{item.text}</p>;
  return (
    <section class="step">
      <span class="marker">…</span>
      <p class="step-facts">Closing reply</p>
      <p class="prose">{item.text}</p>
    </section>
  );
}

function Message({ content }: { content: string | Part[] }): VNode {
  const show = (part: Part): VNode | string => {
    if (part.type === 'text') return `${part.text}\n`;
    if (part.type === 'file') return `[${part.name ?? part.mediaType}]\n`;
    return <img src={`data:${part.mediaType};base64,${part.data}`} alt={part.name ?? 'Attachment'} />;
  };
  return <p class="message prose">{typeof content === 'string' ? content : content.map(show)}</p>;
}

function StepEntry({
  step: { step, model, text, reasoning, usage, durationMs, calls },
  path,
}: {
  step: Step;
  path: string;
}): VNode {
  return (
    <section class="step" aria-label={`Step ${step}`}>
      <span class="marker">{step}</span>
      <p class="step-facts">
        {model} · {count(usage.inputTokens)} in, {count(usage.outputTokens)} out
        {durationMs > 0 && ` · ${duration(durationMs)}`}
      </p>
      {reasoning && (
        <details class="reasoning">
          <summary>Reasoning</summary>
          <p class="prose">{reasoning}</p>
        </details>
      )}
      {text && <p class="prose">{text}</p>}
      {calls.map((call) => (
        <CallEntry key={call.id} call={call} path={path} />
      ))}
    </section>
  );
}

function CallEntry({ call, path }: { call: Call; path: string }): VNode {
  const { id, tool, input, output, status, durationMs, history } = call;
  const [isOpen, setOpen] = useState(false);
  return (
    <details class="call" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Icon name="chevron" />
        <code>{tool}</code>
        <span class="preview">{preview(input)}</span>
        {!!durationMs && <span class="muted wide">{duration(durationMs)}</span>}
        <Badge status={status ?? 'queued'} />
      </summary>
      {isOpen && (
        <div class="call-body">
          {input === undefined && <p class="muted">Inputs and outputs need a key with the right “tool-data”.</p>}
          <Data label="Input" value={input} />
          <Data label={call.clipped ? 'Output, as clipped for the model' : 'Output'} value={output} />
          {history.length > 0 && <p class="history prose">{history.join('\n')}</p>}
          {call.isSubagent && <a href={`#${path}~${id}`}>Open the sub-agent’s run</a>}
        </div>
      )}
    </details>
  );
}

function Data({ label, value }: { label: string; value: unknown }): VNode | null {
  return value === undefined ? null : (
    <div>
      <h3>{label}</h3>
      <pre>{dataText(value)}</pre>
    </div>
  );
}

/** An answer is the last step's text, which is on screen already. */
function Ending({ result: { status, reason, message } }: { result: RunResult }): VNode | null {
  return status === 'completed' ? null : (
    <div class="card ending">
      <Badge status={status} />
      {reason !== status && <b>{words(reason ?? '')}</b>}
      <p class="prose">{message}</p>
    </div>
  );
}
