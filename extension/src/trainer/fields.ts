import { element } from '../dom';
import type { FormFields } from '../messages';
import type { FormStore } from './store';

const LABELS: Record<keyof FormFields, string> = {
  loss: 'Loss',
  optimizer: 'Optimizer',
  learning_rate: 'Learning rate',
  batch_size: 'Batch size',
  epochs: 'Epochs',
  validation_split: 'Validation share',
};

export function fields(form: FormStore, signal: AbortSignal): HTMLElement {
  const choices: Partial<Record<keyof FormFields, string[]>> = {
    loss: form.choices.losses,
    optimizer: Object.keys(form.choices.optimizers),
  };
  const labelled = (Object.keys(LABELS) as (keyof FormFields)[]).map((name) => {
    const options = choices[name]?.map((choice) => new Option(choice));
    const input = options ? element('select', 'nbnn-input', ...options) : element('input', 'nbnn-input');
    input.name = name;
    input.inputMode = options ? '' : 'decimal';
    input.addEventListener('input', () => form.set(name, input.value));
    form.watch(() => {
      if (input.value !== form.fields[name]) input.value = form.fields[name];
    }, signal);
    return element('label', '', element('span', 'nbnn-faint', LABELS[name]), input);
  });
  return element('div', 'nbnn-fields', ...labelled);
}
