import type { AnyModel } from '@anywidget/types';

import type { Kernel } from '../kernel';
import type { Outcome } from '../messages';
import { Store } from '../store';
import type { Drawing, GraphCommand, GraphStatus, Inspected, Overlay } from './messages';
import type { Camera } from './viewport';

export interface GraphState {
  drawing: Drawing;
  status: GraphStatus;
  overlay: Overlay;
}

export type Tab = 'Settings' | 'Values';

/** The kernel's state, and what the user has chosen in the browser. */
export class GraphStore extends Store {
  readonly camera: Camera = { left: 0, top: 0, scale: 1, placing: 'start' };
  selected: string | null = null;
  inspected: Inspected | null = null;
  /** The box that stays where it is on the screen when the picture is drawn again. */
  anchor: string | null = null;
  failure: string | null = null;
  code: string | null = null;
  tab: Tab = 'Settings';
  private revision: number;

  constructor(
    private readonly model: Pick<AnyModel<GraphState>, 'get' | 'on'>,
    readonly kernel: Kernel,
  ) {
    super();
    this.revision = this.status.revision;
    model.on('change:drawing', () => this.changed());
    model.on('change:overlay', () => this.changed());
    model.on('change:status', () => {
      if (this.revision !== this.status.revision) void Promise.all([this.inspect(false), this.renewCode()]);
      this.revision = this.status.revision;
      this.changed();
    });
  }

  get drawing(): Drawing {
    return this.model.get('drawing');
  }

  get status(): GraphStatus {
    return this.model.get('status');
  }

  get overlay(): Overlay {
    return this.model.get('overlay');
  }

  /** Ask the kernel, and show what went wrong if anything did. */
  async perform(command: GraphCommand): Promise<Outcome> {
    this.showFailure(null);
    const outcome = await this.kernel.ask(command);
    this.showFailure(outcome.kind === 'failed' ? outcome.message : null);
    return outcome;
  }

  showFailure(message: string | null): void {
    this.failure = message;
    this.changed();
  }

  showCode(code: string | null): void {
    this.code = code;
    this.changed();
  }

  showTab(tab: Tab): void {
    this.tab = tab;
    this.changed();
  }

  select(key: string | null): void {
    this.selected = this.anchor = key;
    if (key === null) this.inspected = null;
    this.changed();
    void this.inspect(true);
  }

  async fold(kind: 'fold' | 'unfold', key: string): Promise<void> {
    this.anchor = key;
    await this.perform({ kind, key });
    this.anchor = this.selected;
  }

  async reveal(key: string): Promise<void> {
    if ((await this.perform({ kind: 'reveal', key })).kind === 'done') this.select(key);
  }

  async configure(key: string, setting: string, text: string): Promise<void> {
    const outcome = await this.perform({ kind: 'configure', key, setting, text });
    // The field still holds what was typed.
    if (outcome.kind === 'failed') await this.inspect(false);
  }

  async inspect(afresh: boolean): Promise<void> {
    const key = this.selected;
    if (key === null) return;
    const outcome = await this.kernel.ask({ kind: 'inspect', key, afresh }, { background: !afresh });
    if (key !== this.selected) return;
    if (outcome.kind === 'inspected') this.inspected = outcome;
    else this.selected = this.inspected = null;
    if (outcome.kind === 'failed') this.failure = outcome.message;
    this.changed();
  }

  /** Or the code on show would build the model as it was before an edit. */
  private async renewCode(): Promise<void> {
    if (!this.code) return;
    const outcome = await this.kernel.ask({ kind: 'code' }, { background: true });
    if (this.code) this.showCode(outcome.kind === 'code' ? outcome.code : null);
  }
}
