import type { AnyModel } from '@anywidget/types';

import type { Kernel } from '../kernel';
import type { Command, Done, Failed, FormChoices, FormFields, FormStatus, FoundRate, Outcome } from '../messages';
import { Store } from '../store';

/** The kernel hears of typing after a pause this long. */
const TYPING_MS = 200;
/** A second click on Start within this time is a slip, even if the try is over. */
const SLIP_MS = 700;

export interface TrainerState {
  choices: FormChoices;
  fields: FormFields;
  /** What Start would do with the `fields`. */
  code: string;
  status: FormStatus;
  run_view: string;
  comparison_view: string;
}

/** What the user has typed into the form, and what the kernel made of it. */
export class FormStore extends Store {
  readonly choices: FormChoices;
  fields: FormFields;
  answer: Done | Failed | null = null;
  found: FoundRate | null = null;
  private justStarted = false;
  private typing: ReturnType<typeof setTimeout> | undefined;

  constructor(
    private readonly model: AnyModel<TrainerState>,
    readonly kernel: Kernel,
  ) {
    super();
    this.choices = model.get('choices');
    this.fields = { ...model.get('fields') };
    model.on('change:fields', () => {
      if (this.isKnownToKernel) this.fields = { ...model.get('fields') };
      this.changed();
    });
    model.on('change:code', () => this.changed());
    model.on('change:status', () => this.changed());
  }

  get status(): FormStatus {
    return this.model.get('status');
  }

  get code(): string {
    return this.model.get('code');
  }

  /** Otherwise `code` is that of older settings. */
  get isKnownToKernel(): boolean {
    return this.typing === undefined && !this.kernel.isPending('edit_form');
  }

  /** The try under way may be replaced by one with other settings, but not by its own double. */
  get canStart(): boolean {
    const { under_way } = this.status;
    const isDouble = under_way !== null && Object.entries(under_way).every(([name, value]) => this.fields[name as keyof FormFields] === value);
    return !isDouble && !this.justStarted && !this.kernel.isPending('start');
  }

  set(name: keyof FormFields, value: string): void {
    const { optimizers } = this.choices;
    // Each optimizer has its own usual rate, but one that the user chose stays.
    if (name === 'optimizer' && Number(this.fields.learning_rate) === optimizers[this.fields.optimizer]) {
      this.fields.learning_rate = String(optimizers[value]);
    }
    Object.assign(this.fields, { [name]: value });
    if (name !== 'learning_rate' && name !== 'epochs') this.found = null;
    clearTimeout(this.typing);
    this.typing = setTimeout(() => {
      this.typing = undefined;
      void this.kernel.ask({ kind: 'edit_form', fields: { ...this.fields } }, { background: true }).then(() => this.changed());
    }, TYPING_MS);
    this.changed();
  }

  async start(): Promise<void> {
    if (!this.canStart) return;
    [this.justStarted, this.found] = [true, null];
    const outcome = await this.ask({ kind: 'start', fields: { ...this.fields }, after: this.status.tries.length });
    setTimeout(
      () => {
        this.justStarted = false;
        this.changed();
      },
      outcome.kind === 'failed' ? 0 : SLIP_MS,
    );
  }

  async findRate(): Promise<void> {
    const outcome = await this.ask({ kind: 'find_rate', fields: { ...this.fields } });
    if (outcome.kind !== 'found_rate') return;
    this.found = outcome;
    this.set('learning_rate', outcome.rate);
  }

  async ask(command: Command): Promise<Outcome> {
    this.answer = null;
    const answered = this.kernel.ask(command);
    this.changed();
    const outcome = await answered;
    if ((outcome.kind === 'done' || outcome.kind === 'failed') && outcome.message) this.answer = outcome;
    this.changed();
    return outcome;
  }
}
