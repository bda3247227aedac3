import type { FileCommand, Fit, Listing, Transfer } from '../file_messages';
import type { Kernel } from '../kernel';
import type { Done, Failed, Outcome } from '../messages';
import { Store } from '../store';
import { Passage } from './transfers';

export type FileAction = 'save' | 'load';

export const SUFFIXES = ['.params', '.safetensors', '.nbnn'];

/** Before something is lost. */
interface Question {
  text: string;
  label: string;
  agree: () => Promise<void>;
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
  question: Question | null = null;
  moving: Passage | null = null;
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
    if (outcome.kind === 'exists' && isCurrent()) this.question = replacing(outcome.path, () => this.save(true));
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
    const isCurrent = this.begin();
    const outcome = await this.kernel.ask({ kind: 'load', folder: this.folder, path: this.path, partial });
    if (outcome.kind === 'fit' && isCurrent()) this.fit = outcome;
    this.justLoaded = outcome.kind === 'done';
    if (this.justLoaded) this.action = null;
    this.report(outcome);
  }

  async undoLoad(anyway = false): Promise<void> {
    this.dismiss();
    const outcome = await this.kernel.ask({ kind: anyway ? 'undo_load_anyway' : 'undo_load' });
    const text = 'The weights have been trained or set since the load. Going back would lose that.';
    if (outcome.kind === 'would_discard') this.question = { text, label: 'Undo anyway', agree: () => this.undoLoad(true) };
    this.report(outcome);
  }

  async upload(file: File, overwrite = false): Promise<void> {
    const { name, size } = file;
    const { folder } = this;
    const isCurrent = this.begin();
    const start = { kind: 'start_upload', folder, name, size, overwrite } as const;
    const outcome = await this.move(`Uploading ${name}`, start, (passage, transfer) => passage.upload(transfer, file));
    if (outcome.kind === 'exists' && isCurrent()) this.question = replacing(outcome.path, () => this.upload(file, true));
    if (outcome.kind === 'done' && this.action === 'load' && isCurrent()) {
      this.type(name);
      await this.preview();
      if (this.outcome) return this.browse(folder);
    }
    this.report(outcome);
  }

  async download(path: string): Promise<void> {
    this.outcome = null;
    const start = { kind: 'start_download', folder: this.folder, path } as const;
    this.report(await this.move(`Downloading ${path}`, start, (passage, transfer) => passage.download(transfer)));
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
    description: string,
    start: FileCommand,
    carry: (passage: Passage, transfer: Transfer) => Promise<Outcome>,
  ): Promise<Outcome> {
    const passage = (this.moving = new Passage(this.kernel, description, () => this.changed()));
    this.changed();
    const transfer = await passage.ask(start);
    try {
      if (transfer.kind !== 'transfer') return transfer;
      passage.size = transfer.size;
      return await carry(passage, transfer);
    } catch (error) {
      // The browser refuses to read a file that has changed since it was chosen.
      return { kind: 'failed', message: `${description} failed: ${String(error)}` };
    } finally {
      if (this.moving === passage) this.moving = null;
      if (transfer.kind === 'transfer') void this.kernel.ask({ kind: 'close_transfer', token: transfer.token }, { background: true });
    }
  }

  private report(outcome: Outcome): void {
    if (outcome.kind === 'done' || outcome.kind === 'failed') this.outcome = outcome;
    if (outcome.kind === 'done' && this.action) void this.browse(this.folder);
    this.changed();
  }

  private async browse(folder: string): Promise<void> {
    const outcome = await this.kernel.ask({ kind: 'list_files', folder });
    if (outcome.kind === 'listing') this.listing = outcome;
    this.report(outcome);
  }
}

function replacing(path: string, agree: () => Promise<void>): Question {
  return { text: `${path} already exists.`, label: 'Replace', agree };
}

function suffixOf(path: string): string | undefined {
  return SUFFIXES.find((suffix) => path.trim().toLowerCase().endsWith(suffix));
}
