import type { AnyModel } from '@anywidget/types';

import type { Kernel } from '../kernel';
import type { FormChoices, FormFields } from '../messages';
import { Store } from '../store';

export interface TrainerState {
  choices: FormChoices;
  /** Those of the latest run, or else the defaults. */
  fields: FormFields;
  code: string;
  run_view: string;
}

/** What the user has typed into the form, and what the kernel made of it. */
export class FormStore extends Store {
  readonly choices: FormChoices;
  fields: FormFields;
  error: string | null = null;

  constructor(
    model: AnyModel<TrainerState>,
    readonly kernel: Kernel,
  ) {
    super();
    this.choices = model.get('choices');
    this.fields = { ...model.get('fields') };
  }

  set(name: keyof FormFields, value: string): void {
    const { optimizers } = this.choices;
    // Each optimizer has its own usual rate, but one that the user chose stays.
    if (name === 'optimizer' && Number(this.fields.learning_rate) === optimizers[this.fields.optimizer]) {
      this.fields.learning_rate = String(optimizers[value]);
    }
    this.fields[name] = value;
    this.changed();
  }

  async start(): Promise<void> {
    const outcome = await this.kernel.ask({ kind: 'start', fields: { ...this.fields } });
    this.error = outcome.kind === 'failed' ? outcome.message : null;
    this.changed();
  }
}
