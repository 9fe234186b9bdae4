import { defineSignal, setHandler } from '@temporalio/workflow';
import { WAKE_SIGNAL, type Wake } from '../src/protocol/control.js';

const wake = defineSignal<[Wake?]>(WAKE_SIGNAL);

/** What signals have said. They only wake the workflow early: what happened is in the journal. */
export class Mailbox {
  private wakesForAll = 0;
  private readonly wakesByCall = new Map<string, number>();

  /** The `seq` of the last message that was sent, and of the last that the model has read. */
  constructor(readonly state: { sent: number; heard: number } = { sent: 0, heard: 0 }) {
    setHandler(wake, ({ message, call } = {}) => {
      state.sent = Math.max(state.sent, message ?? 0);
      if (call) this.wakesByCall.set(call, (this.wakesByCall.get(call) ?? 0) + 1);
      else this.wakesForAll++;
    });
  }

  get hasUnread(): boolean {
    return this.state.sent > this.state.heard;
  }

  /** Gives whether that is news. */
  markHeard(seq = 0): boolean {
    const isNews = seq > this.state.heard;
    if (isNews) this.state.heard = seq;
    return isNews;
  }

  /** Call this before looking at the journal. The result then says whether there may be more to see. */
  watch(call = ''): () => boolean {
    const count = (): number => this.wakesForAll + (this.wakesByCall.get(call) ?? 0);
    const before = count();
    return () => count() > before;
  }
}
