import type { AnyModel } from '@anywidget/types';

import type { Kernel } from '../kernel';
import type { Outcome } from '../messages';
import { Store } from '../store';
import type { Action, Choice, Drawing, GraphCommand, GraphStatus, Inspected, Overlay } from './messages';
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
  palette: { action: Action; key: string; other: string | null; choices: Choice[] } | null = null;
  /** The box whose partner for a merge is being chosen. */
  merging: string | null = null;
  /** Why the kernel could not read what was typed into a field. */
  rejected: { setting: string; reason: string } | null = null;
  private revision: number;
  private inspection = Promise.resolve();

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
    this.rejected = null;
    this.changed();
    this.inspection = this.inspect(true);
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
    const outcome = await this.kernel.ask({ kind: 'configure', key, setting, text });
    const { note } = this.status;
    const reason = outcome.kind === 'failed' ? outcome.message : note?.tone === 'refused' ? note.text.split('\n')[0] : '';
    this.rejected = reason ? { setting, reason } : null;
    this.changed();
  }

  /** An action on the selected box. Its key may be pressed before the kernel has said what the box allows. */
  async begin(action: Action): Promise<void> {
    const key = this.selected;
    await this.inspection;
    if (key === null || key !== this.selected || this.status.locked !== null || !this.inspected?.actions.includes(action)) return;
    if (action !== 'merge') return this.offer(action, key, null);
    this.merging = key;
    this.changed();
  }

  /** Open the palette, or act at once if there is nothing to choose. */
  async offer(action: Action, key: string, other: string | null): Promise<void> {
    if (this.kernel.isPending('palette') || this.kernel.isPending('build')) return;
    this.merging = null;
    const outcome = await this.perform({ kind: 'palette', action, key, other });
    if (outcome.kind !== 'choices') return;
    if (outcome.choices.length) this.palette = { action, key, other, choices: outcome.choices };
    else this.built(await this.perform({ kind: 'build', action, key, other, text: '' }));
    this.changed();
  }

  async build(text: string): Promise<void> {
    if (this.palette === null || this.kernel.isPending('build')) return;
    const { action, key, other } = this.palette;
    this.built(await this.perform({ kind: 'build', action, key, other, text }));
  }

  closePalette(): void {
    this.palette = this.merging = null;
    this.changed();
  }

  /** Keys say where a box is, so after an edit the selected one would be another layer. */
  async reverse(kind: 'undo' | 'redo'): Promise<void> {
    if (this.status[kind] === null) return;
    this.closePalette();
    const before = this.inspected?.name;
    await this.perform({ kind });
    await this.inspect(false);
    if (this.inspected?.name !== before) this.select(null);
  }

  private built(outcome: Outcome): void {
    if (outcome.kind !== 'built') return;
    this.closePalette();
    this.select(outcome.key);
  }

  async inspect(afresh: boolean): Promise<void> {
    const key = this.selected;
    if (key === null) return;
    const outcome = await this.kernel.ask({ kind: 'inspect', key, afresh }, { background: !afresh });
    if (key !== this.selected) return;
    if (outcome.kind === 'inspected') this.inspected = outcome;
    else this.selected = this.inspected = null;
    if (outcome.kind === 'failed' && afresh) this.failure = outcome.message;
    this.changed();
  }

  /** Or the code on show would build the model as it was before an edit. */
  private async renewCode(): Promise<void> {
    if (!this.code) return;
    const outcome = await this.kernel.ask({ kind: 'code' }, { background: true });
    if (this.code) this.showCode(outcome.kind === 'code' ? outcome.code : null);
  }
}
