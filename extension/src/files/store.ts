import type { Kernel } from '../kernel';
import type { Done, Exists, Failed, FileEntry, Load, Save } from '../messages';
import { Store } from '../store';

export type FileAction = 'save' | 'load';

/** The state of the Save and Load panel. */
export class FilesStore extends Store {
  /** Null while the panel is closed. */
  action: FileAction | null = null;
  path = 'weights.params';
  nearby: FileEntry[] = [];
  outcome: Done | Failed | Exists | null = null;

  constructor(readonly kernel: Kernel) {
    super();
  }

  toggle(action: FileAction): void {
    this.action = this.action === action ? null : action;
    this.dismiss();
    if (this.action) void this.list();
  }

  choose(path: string): void {
    this.path = path;
    this.dismiss();
  }

  dismiss(): void {
    this.outcome = null;
    this.changed();
  }

  async submit(overwrite: boolean): Promise<void> {
    const { path } = this;
    const command: Save | Load = this.action === 'save' ? { kind: 'save', path, overwrite } : { kind: 'load', path };
    this.dismiss();
    const outcome = await this.kernel.ask(command);
    // An agreement to replace one file must not carry over to another that was typed meanwhile.
    const movedOn = path !== this.path || this.action !== command.kind;
    if (outcome.kind === 'files' || (outcome.kind === 'exists' && movedOn)) return;
    this.outcome = outcome;
    if (outcome.kind === 'done') this.action = null;
    this.changed();
  }

  private async list(): Promise<void> {
    const outcome = await this.kernel.ask({ kind: 'list_files' });
    if (outcome.kind === 'files') this.nearby = outcome.files;
    this.changed();
  }
}
