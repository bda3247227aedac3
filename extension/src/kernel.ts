import type { AnyModel } from '@anywidget/types';

import type { Command, KernelMessage, Outcome, Request } from './messages';
import { Store } from './store';

/** A quick answer should not make a notice flash. */
const PATIENCE_MS = 400;
/** These would act twice, so they count as pending for longer than a second, hasty click takes to come. */
const UNREPEATABLE = new Set<string>(['add_epochs', 'fork', 'retry']);
const HASTE_MS = 700;

interface Pending {
  command: Command;
  overdue: boolean;
  /** Whether the user should hear that it is late. */
  noticed: boolean;
  resolve: (outcome: Outcome) => void;
}

/** Sends commands to a widget's Python half, and knows which are not answered yet. */
export class Kernel extends Store {
  private readonly pending = new Map<string, Pending>();
  private readonly justAsked = new Set<string>();

  constructor(private readonly model: Pick<AnyModel, 'on' | 'send'>) {
    super();
    model.on('msg:custom', (message: KernelMessage, [data]: DataView[]) => {
      const entry = 'ticket' in message ? this.pending.get(message.ticket) : undefined;
      if (!entry) return;
      entry.noticed = false;
      if (message.kind === 'reply') {
        entry.resolve(data ? Object.assign(message.outcome, { data }) : message.outcome);
        this.pending.delete(message.ticket);
      }
      this.changed();
    });
  }

  /** A command in the background is not a click, and raises no notice if it has to wait. */
  ask(command: Command, { background = false } = {}): Promise<Outcome> {
    // Replies go to every tab that shows the notebook, so tickets cannot simply count up.
    const request: Request = { kind: 'request', ticket: Math.random().toString(36), command };
    return new Promise((resolve) => {
      const entry = { command, overdue: false, noticed: !background, resolve };
      this.pending.set(request.ticket, entry);
      setTimeout(() => {
        entry.overdue = true;
        this.changed();
      }, PATIENCE_MS);
      if (UNREPEATABLE.has(command.kind)) {
        this.justAsked.add(command.kind);
        setTimeout(() => {
          this.justAsked.delete(command.kind);
          this.changed();
        }, HASTE_MS);
      }
      if ('data' in command) {
        const { data, ...rest } = command;
        this.model.send({ ...request, command: rest }, undefined, [data]);
      } else this.model.send(request);
      this.changed();
    });
  }

  isPending(kind: Command['kind']): boolean {
    return this.justAsked.has(kind) || [...this.pending.values()].some(({ command }) => command.kind === kind);
  }

  /** Whether a click of the user's has waited so long that a cell must be holding the kernel. */
  get keepsUserWaiting(): boolean {
    return [...this.pending.values()].some(({ overdue, noticed }) => overdue && noticed);
  }
}
