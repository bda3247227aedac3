import { button, element, setPending, setText } from '../dom';
import type { FormFields } from '../messages';
import type { FormStore } from './store';

const LABELS = {
  loss: 'Loss',
  optimizer: 'Optimizer',
  learning_rate: 'Learning rate',
  batch_size: 'Batch size',
  epochs: 'Epochs',
  validation_split: 'Validation share',
};

const SOURCES: Record<FormFields['weights'], string> = {
  fresh: 'from fresh weights',
  present: 'from the present weights',
  earlier: 'from the weights before the tries',
};

function bound(input: HTMLInputElement | HTMLSelectElement, name: keyof FormFields, form: FormStore, signal: AbortSignal) {
  input.name = name;
  input.addEventListener('input', () => form.set(name, input.value));
  form.watch(() => {
    if (input.value !== form.fields[name]) input.value = form.fields[name];
  }, signal);
  return input;
}

export function fields(form: FormStore, signal: AbortSignal): HTMLElement {
  const choices: Partial<Record<keyof FormFields, string[]>> = {
    loss: form.choices.losses,
    optimizer: Object.keys(form.choices.optimizers),
  };
  const labelled = (Object.keys(LABELS) as (keyof typeof LABELS)[]).map((name) => {
    const options = choices[name]?.map((choice) => new Option(choice));
    const input = options ? element('select', 'nbnn-input', ...options) : element('input', 'nbnn-input');
    input.inputMode = options ? '' : 'decimal';
    const label = element('label', '', element('span', 'nbnn-faint', LABELS[name]), bound(input, name, form, signal));
    return element('div', `nbnn-field-${name}`, label, ...(name === 'learning_rate' ? [rateFinder(form, signal)] : []));
  });
  return element('div', 'nbnn-fields', ...labelled);
}

function rateFinder(form: FormStore, signal: AbortSignal): HTMLElement {
  const made = button('Find', () => void form.findRate());
  made.title = 'Try rates on copies of the model';
  form.kernel.watch(() => {
    setPending(made, form.kernel.isPending('find_rate'));
    setText(made, made.disabled ? 'Trying…' : 'Find');
  }, signal);
  return made;
}

export function startingWeights(form: FormStore, signal: AbortSignal): HTMLElement {
  const options = Object.entries(SOURCES).map(([source, label]) => new Option(label, source));
  const choice = Object.assign(element('select', 'nbnn-input', ...options), { ariaLabel: 'Starting weights' });
  form.watch(() => {
    for (const option of options) option.hidden = option.value === 'earlier' && !form.status.has_earlier;
  }, signal);
  return bound(choice, 'weights', form, signal);
}
