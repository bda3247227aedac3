/**
 * Draws a widget from the copy of its state that the kernel keeps for the server. A page that was reloaded gets no
 * real widget until the kernel's cell has ended, and that cell may be waiting for the very run that is to be shown.
 */

import type { AnyWidget } from '@anywidget/types';
import { Poll } from '@lumino/polling';

import type { Reply, Request } from '../messages';
import comparison from '../widgets/comparison';
import run from '../widgets/run';
import sweep from '../widgets/sweep';
import trainer from '../widgets/trainer';
import type { Mirror } from './exchange';
import type { Server } from './server';

const WIDGETS: Record<string, AnyWidget<never>> = { comparison, run, sweep, trainer };
const POLL_MS = 500;
const MOST_UNANSWERED = 20;
const REFUSAL = 'This has to wait until the running cell has ended. Pause, Resume, Stop and the learning rate work now.';

type Listener = (...details: unknown[]) => void;
type Hook = (props: object) => unknown;

/** The part of a widget's model that nbnn's views use. */
class MirroredModel {
  private readonly listeners: [string, Listener][] = [];

  constructor(private mirror: Mirror) {}

  get(name: string): unknown {
    return this.mirror.state[name];
  }

  on(event: string, listener: Listener): void {
    this.listeners.push([event, listener]);
  }

  /** An urgent request is on its way through the server already. No other has a way. */
  send({ ticket, command }: Request): void {
    if ((this.get('shortcut') as { kinds: string[] }).kinds.includes(command.kind)) return;
    const reply: Reply = { kind: 'reply', ticket, outcome: { kind: 'failed', message: REFUSAL } };
    queueMicrotask(() => this.emit('msg:custom', reply, []));
  }

  follow(mirror: Mirror): void {
    if (mirror.edition <= this.mirror.edition) return;
    this.mirror = mirror;
    for (const name of Object.keys(mirror.state)) this.emit(`change:${name}`);
    for (const reply of mirror.replies) this.emit('msg:custom', reply, []);
  }

  private emit(event: string, ...details: unknown[]): void {
    for (const [each, listener] of this.listeners) if (each === event) listener(...details);
  }
}

/** It calls `onShown` once the kernel has answered, which that does only while it has an active run or sweep. */
export function standIn(server: Server, address: string, el: HTMLElement, signal: AbortSignal, onShown?: () => void): void {
  const [mailbox = '', view = ''] = address.split('/');
  // One that an earlier page asked for may tell of a run that has ended since.
  const ticket = Math.random().toString(36);
  let [model, unanswered]: [MirroredModel | undefined, number] = [undefined, 0];
  const look = async () => {
    await server.order(mailbox, { kind: 'mirror_view', view, ticket });
    const mirror = await server.mirror(address);
    if (signal.aborted) return;
    if (model && mirror) model.follow(mirror);
    else if (mirror?.tickets.includes(ticket) && mirror.bundle in WIDGETS) {
      model = new MirroredModel(mirror);
      const getWidget = (reference: string) => ({
        render: (inner: { el: HTMLElement; signal: AbortSignal }) =>
          standIn(server, `${mailbox}/${reference.replace('anywidget:', '')}`, inner.el, inner.signal),
      });
      const { initialize, render } = (WIDGETS[mirror.bundle] as () => Record<'initialize' | 'render', Hook>)();
      for (const hook of [initialize, render]) hook({ model, el, signal, host: { getWidget } });
      onShown?.();
    } else if (!model && (mirror?.tickets.includes(ticket) || ++unanswered > MOST_UNANSWERED)) poll.dispose();
  };
  const poll: Poll = new Poll({ factory: look, frequency: { interval: POLL_MS, backoff: true }, standby: 'when-hidden' });
  signal.addEventListener('abort', () => poll.dispose());
}
