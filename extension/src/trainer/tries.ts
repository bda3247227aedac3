/** Chooses the try whose view is shown, and whose weights the model has. */

import { button, element, fillWhenChanged } from '../dom';
import type { FormStatus } from '../messages';
import type { FormStore } from './store';

export function tries(form: FormStore, signal: AbortSignal): HTMLElement {
  const made = element('div', 'nbnn-row nbnn-tries');
  form.watch(() => {
    const { status } = form;
    made.hidden = status.tries.length < 2 && !status.has_earlier;
    fillWhenChanged(made, status, () => [element('span', 'nbnn-faint', 'Tries'), ...choices(form, status), actions(form, status)]);
  }, signal);
  return made;
}

function choices(form: FormStore, { tries: names, shown, held }: FormStatus): HTMLElement[] {
  return names.map((name, place) => {
    const made = button(String(place + 1), () => void form.ask({ kind: 'show_try', place }), place === held ? 'nbnn-held' : '');
    const title = place === held ? `${name}. The model has its weights.` : name;
    return Object.assign(made, { title, ariaLabel: `Try ${place + 1}`, ariaPressed: String(place === shown) });
  });
}

function actions(form: FormStore, { shown, held, under_way, has_earlier, holds_earlier }: FormStatus): HTMLElement {
  const use = (label: string, place: number) => button(label, () => void form.ask({ kind: 'use_weights', place }));
  const remark = held < 0 ? [] : [element('span', 'nbnn-faint', `The model has the weights of try ${held + 1}.`)];
  const offers = [
    ...(shown === held ? [] : [use(`Use the weights of try ${shown + 1}`, shown)]),
    ...(has_earlier && !holds_earlier ? [use('Put back the weights before the tries', -1)] : []),
  ];
  return element('div', 'nbnn-actions', ...(under_way ? [] : [...remark, ...offers]));
}
