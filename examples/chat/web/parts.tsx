import {
  type ChatAddToolApproveResponseFunction,
  type DynamicToolUIPart,
  getToolName,
  isToolUIPart,
  type ToolUIPart,
} from 'ai';
import type { ReactNode } from 'react';
import Markdown from 'react-markdown';
import remarkGfm from 'remark-gfm';
import type { Message } from './api.js';

/** Unset for an earlier message, whose calls can no longer be approved. */
type Decide = ChatAddToolApproveResponseFunction | undefined;

export function MessagePart({
  part,
  role,
  decide,
}: {
  part: Message['parts'][number];
  role: Message['role'];
  decide: Decide;
}): ReactNode {
  if (isToolUIPart(part)) return <ToolCard part={part} decide={decide} />;
  switch (part.type) {
    case 'text':
      if (role === 'user') return <p className="bubble">{part.text}</p>;
      // The text of a model call that failed and was made again.
      if (part.providerMetadata?.perdure?.discarded) return null;
      // An image in a reply would be fetched at once, and its address could carry the conversation to anyone.
      return (
        <Markdown remarkPlugins={[remarkGfm]} disallowedElements={['img']}>
          {part.text}
        </Markdown>
      );
    case 'file':
      if (part.mediaType.startsWith('image/')) return <img src={part.url} alt={part.filename ?? 'An attached image'} />;
      return <p className="bubble">{part.filename ?? part.mediaType}</p>;
    case 'source-url':
      return <a href={part.url}>{part.title ?? part.url}</a>;
    case 'data-pending':
      return part.data.message && <p className="hint">{part.data.message}</p>;
    case 'data-omitted':
      return <p className="hint">The model could not be shown everything: {part.data.notes.join(' ')}</p>;
    case 'data-ended':
      return <p className="hint">{part.data.status === 'cancelled' ? 'Stopped.' : 'This reply did not finish.'}</p>;
    default:
      return null;
  }
}

const STATES: Record<ToolUIPart['state'], string> = {
  'input-streaming': 'Starting',
  'input-available': 'In progress',
  'approval-requested': 'Needs your approval',
  'approval-responded': 'In progress',
  'output-available': 'Done',
  'output-error': 'Failed',
  'output-denied': 'Declined',
};

function ToolCard({ part, decide }: { part: ToolUIPart | DynamicToolUIPart; decide: Decide }): ReactNode {
  const name = getToolName(part).replaceAll('_', ' ');
  const isPassedOver = part.state === 'approval-requested' && !decide;
  return (
    <section className="card" aria-label={name}>
      <header>
        <strong>{name}</strong>
        <span className="hint">{STATES[isPassedOver ? 'output-denied' : part.state]}</span>
      </header>
      <dl>
        {Object.entries({ ...Object(part.input), ...Object(part.output) }).map(([field, value]) => (
          <div key={field}>
            <dt>{field}</dt>
            <dd>{String(value)}</dd>
          </div>
        ))}
      </dl>
      {part.state === 'output-error' && <p>{part.errorText}</p>}
      {part.state === 'approval-requested' && decide && (
        <footer>
          <button type="button" className="primary" onClick={() => decide({ id: part.approval.id, approved: true })}>
            Approve
          </button>
          <button type="button" onClick={() => decide({ id: part.approval.id, approved: false })}>
            Decline
          </button>
        </footer>
      )}
    </section>
  );
}
