import type { Fit, Listing } from '../file_messages';
import type { Kernel } from '../kernel';
import type { Done, Failed, Outcome } from '../messages';
import { Store } from '../store';
import { download, type Passage, upload } from './transfers';

export type FileAction = 'save' | 'load';

export const SUFFIXES = ['.params', '.safetensors', '.nbnn'];

export interface Moving {
  description: string;
  bytes: number;
  size: number;
  cancel: AbortController;
}

/** The state of the Files panel. */
export class FilesStore extends Store {
  /** Null while the panel is closed. */
  action: FileAction | null = null;
  path = 'weights.params';
  suffix = '.params';
  /** The step of a run's best weights, if it has any, and whether Save takes those. */
  bestStep: number | null = null;
  best = false;
  listing: Listing | null = null;
  fit: Fit | null = null;
  outcome: Done | Failed | null = null;
  /** Whether `outcome` tells of a load. */
  justLoaded = false;
  question: { path: string; replace: () => Promise<void> } | null = null;
  moving: Moving | null = null;
  /** Rises when the user turns to another file, which answers about the earlier one must not touch. */
  private turn = 0;

  constructor(readonly kernel: Kernel) {
    super();
  }

  toggle(action: FileAction): void {
    this.action = this.action === action ? null : action;
    this.dismiss();
    if (this.action) void this.browse(this.folder);
  }

  type(path: string): void {
    this.path = path;
    this.suffix = suffixOf(path) ?? this.suffix;
    this.dismiss();
  }

  choose(name: string): void {
    this.type(name);
    if (this.action === 'load') void this.preview();
  }

  chooseFormat(suffix: string): void {
    const present = suffixOf(this.path);
    this.suffix = suffix;
    this.type(present ? this.path.trim().slice(0, -present.length) + suffix : this.path);
  }

  chooseBest(best: boolean): void {
    this.best = best;
    this.dismiss();
  }

  offerBest(step: number | null): void {
    if (step === this.bestStep) return;
    this.bestStep = step;
    this.changed();
  }

  dismiss(): void {
    this.turn += 1;
    this.outcome = this.fit = this.question = null;
    this.justLoaded = false;
    this.changed();
  }

  async enter(folder: string): Promise<void> {
    this.dismiss();
    await this.browse(folder);
  }

  async save(overwrite = false): Promise<void> {
    const { folder, path, suffix } = this;
    const best = this.best && this.bestStep !== null;
    const isCurrent = this.begin();
    const outcome = await this.kernel.ask({ kind: 'save', folder, path, suffix, best, overwrite });
    // An agreement to replace one file must not carry over to another that was typed meanwhile.
    const replace = () => this.save(true);
    if (outcome.kind === 'exists' && isCurrent()) this.question = { path: outcome.path, replace };
    this.report(outcome);
  }

  async preview(): Promise<void> {
    const isCurrent = this.begin();
    const outcome = await this.kernel.ask({ kind: 'preview', folder: this.folder, path: this.path });
    if (!isCurrent()) return;
    if (outcome.kind === 'fit') this.fit = outcome;
    this.report(outcome);
  }

  /** After an edit of the model, a preview on show may no longer hold. */
  async renewPreview(): Promise<void> {
    const { fit, folder, path, turn } = this;
    if (!fit) return;
    const outcome = await this.kernel.ask({ kind: 'preview', folder, path }, { background: true });
    if (turn !== this.turn) return;
    this.fit = outcome.kind === 'fit' ? outcome : null;
    this.changed();
  }

  async load(partial: boolean): Promise<void> {
    this.dismiss();
    const outcome = await this.kernel.ask({ kind: 'load', folder: this.folder, path: this.path, partial });
    this.justLoaded = outcome.kind === 'done';
    if (this.justLoaded) this.action = null;
    this.report(outcome);
  }

  async undoLoad(): Promise<void> {
    this.dismiss();
    this.report(await this.kernel.ask({ kind: 'undo_load' }));
  }

  async upload(file: File, overwrite = false): Promise<void> {
    const { name, size } = file;
    const { folder } = this;
    const isCurrent = this.begin();
    const start = await this.kernel.ask({ kind: 'start_upload', folder, name, size, overwrite });
    const replace = () => this.upload(file, true);
    if (start.kind === 'exists' && isCurrent()) this.question = { path: start.path, replace };
    const outcome = await this.move(start, 'Uploading', (passage) => upload(passage, file));
    if (outcome?.kind === 'done' && this.action === 'load' && isCurrent()) {
      this.type(name);
      await this.preview();
      if (this.outcome) return this.browse(folder);
    }
    this.report(outcome);
  }

  async download(path: string): Promise<void> {
    this.outcome = null;
    const start = await this.kernel.ask({ kind: 'start_download', folder: this.folder, path });
    this.report(await this.move(start, 'Downloading', download));
  }

  private get folder(): string {
    return this.listing?.folder ?? '';
  }

  private begin(): () => boolean {
    this.dismiss();
    const { turn } = this;
    return () => turn === this.turn;
  }

  private async move(
    transfer: Outcome,
    verb: string,
    carry: (passage: Passage) => Promise<Outcome | null>,
  ): Promise<Outcome | null> {
    if (transfer.kind !== 'transfer') return transfer;
    const { name, size, token } = transfer;
    const moving = { description: `${verb} ${name}`, bytes: 0, size, cancel: new AbortController() };
    const progress = (bytes: number) => {
      moving.bytes = bytes;
      this.changed();
    };
    this.moving = moving;
    this.changed();
    try {
      return await carry({ kernel: this.kernel, transfer, cancelled: moving.cancel.signal, progress });
    } catch (error) {
      // The browser refuses to read a file that has changed since it was chosen.
      return { kind: 'failed', message: `${moving.description} failed: ${String(error)}` };
    } finally {
      if (this.moving === moving) this.moving = null;
      void this.kernel.ask({ kind: 'close_transfer', token }, { background: true });
    }
  }

  private report(outcome: Outcome | null): void {
    if (outcome?.kind === 'done' || outcome?.kind === 'failed') this.outcome = outcome;
    if (outcome?.kind === 'done' && this.action) void this.browse(this.folder);
    this.changed();
  }

  private async browse(folder: string): Promise<void> {
    const outcome = await this.kernel.ask({ kind: 'list_files', folder });
    if (outcome.kind === 'listing') this.listing = outcome;
    this.report(outcome);
  }
}

function suffixOf(path: string): string | undefined {
  return SUFFIXES.find((suffix) => path.trim().toLowerCase().endsWith(suffix));
}
