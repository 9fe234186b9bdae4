import { useChat } from '@ai-sdk/react';
import { isToolUIPart } from 'ai';
import { type FormEvent, type ReactNode, useEffect, useState } from 'react';
import { describeError, loadMessages, type Message, stopReply } from './api.js';
import { MessagePart } from './parts.js';

const POLL_MS = 2000;

/** Sends a decision at once, whatever other calls are waiting. */
function hasDecision({ messages }: { messages: Message[] }): boolean {
  return messages.at(-1)?.parts.some((part) => isToolUIPart(part) && part.state === 'approval-responded') ?? false;
}

const textOf = ({ parts }: Message): string => parts.map((part) => (part.type === 'text' ? part.text : '')).join('');

export function Conversation({
  id,
  stored,
  onActivity,
}: {
  id: string;
  stored: Message[];
  onActivity(): void;
}): ReactNode {
  const chat = useChat<Message>({ id, messages: stored, resume: true, sendAutomaticallyWhen: hasDecision });
  const { messages, setMessages, status, error } = chat;
  const [editing, setEditing] = useState<Message>();
  const last = messages.at(-1);
  const isBusy = status === 'submitted' || status === 'streaming';

  useEffect(() => {
    if (status === 'streaming') onActivity();
  }, [status, onActivity]);

  // No stream is open while someone else decides, so the page looks for the outcome.
  const isUnfinished =
    last?.role === 'user' || last?.metadata?.status === 'waiting' || last?.metadata?.status === 'running';
  useEffect(() => {
    if (status !== 'ready' || !isUnfinished) return;
    let isCurrent = true;
    const poll = (): unknown => loadMessages(id).then((latest) => isCurrent && setMessages(latest), console.error);
    const timer = setInterval(poll, POLL_MS);
    return () => {
      isCurrent = false;
      clearInterval(timer);
    };
  }, [id, status, isUnfinished, setMessages]);

  function send(event: FormEvent<HTMLFormElement>): void {
    event.preventDefault();
    if (isBusy) return;
    const { text, files } = event.currentTarget.elements as unknown as Record<'text' | 'files', HTMLInputElement>;
    // Resetting the form empties its own list of files before they are read.
    const chosen = new DataTransfer();
    for (const file of files.files ?? []) chosen.items.add(file);
    const kept = editing?.parts.filter((part) => part.type === 'file') ?? [];
    void chat.sendMessage({
      text: text.value,
      files: chosen.files.length ? chosen.files : kept,
      messageId: editing?.id,
    });
    event.currentTarget.reset();
    setEditing(undefined);
  }

  return (
    <>
      <div className="scroller">
        <div className="messages" role="log" aria-busy={isBusy}>
          {!messages.length && <p className="hint">Ask where ORD-1001 is, or cancel ORD-1002.</p>}
          {messages.map((message) => (
            <article key={message.id} className={message.role}>
              {message.parts.map((part, index) => (
                <MessagePart
                  key={index}
                  part={part}
                  role={message.role}
                  decide={message === last ? chat.addToolApprovalResponse : undefined}
                />
              ))}
              {!isBusy && message.role === 'user' && (
                <button type="button" className="quiet" onClick={() => setEditing(message)}>
                  Edit
                </button>
              )}
            </article>
          ))}
          {isBusy && <p className="hint">Working…</p>}
          {error && <p role="alert">{describeError(error)}</p>}
          {!isBusy && last && (
            <button type="button" className="quiet" onClick={() => chat.regenerate()}>
              Regenerate
            </button>
          )}
        </div>
      </div>
      <form key={editing?.id} onSubmit={send}>
        <input
          name="text"
          aria-label="Message"
          placeholder="Write a message"
          defaultValue={editing && textOf(editing)}
          autoComplete="off"
          required
        />
        {isBusy ? (
          <button key="stop" type="button" disabled={status === 'submitted'} onClick={() => stopReply(id)}>
            Stop
          </button>
        ) : (
          <button type="submit" className="primary">
            {editing ? 'Save' : 'Send'}
          </button>
        )}
        {editing && (
          <button type="button" onClick={() => setEditing(undefined)}>
            Cancel
          </button>
        )}
        <input name="files" type="file" aria-label="Attachments" multiple />
      </form>
    </>
  );
}
