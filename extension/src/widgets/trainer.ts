/** The form that starts a run. Below it are the widget of one try, and the comparison of all. */

import type { AnyWidget, RenderProps } from '@anywidget/types';

import { card, notice, pendingNotice } from '../card';
import { button, element, fillWhenChanged, showText } from '../dom';
import { Kernel } from '../kernel';
import { nestedViews } from '../nested';
import { codeOffer } from '../offer';
import { fields, startingWeights } from '../trainer/fields';
import { FormStore, type TrainerState } from '../trainer/store';
import { tries } from '../trainer/tries';

import '../trainer/trainer.css';

function inner({ model, host, signal }: RenderProps<TrainerState>, name: 'run_view' | 'comparison_view'): HTMLElement {
  const nested = nestedViews({ host, signal });
  const show = () => nested.show([model.get(name)].filter(Boolean));
  model.on(`change:${name}`, show);
  show();
  return nested.node;
}

function startButton(form: FormStore, signal: AbortSignal): HTMLElement {
  const made = button('Start', () => void form.start(), 'nbnn-primary');
  form.watch(() => {
    made.disabled = !form.canStart;
    const then = form.fields.weights === 'present' ? 'Goes on once the try under way has ended' : 'Stops the try under way';
    made.title = !form.status.under_way ? '' : made.disabled ? 'These settings are being tried' : then;
  }, signal);
  return made;
}

function foundRate(form: FormStore, signal: AbortSignal): HTMLElement {
  const made = element('figure', 'nbnn-found-rate');
  form.watch(() => {
    const { found } = form;
    made.hidden = !found;
    fillWhenChanged(made, found, () => {
      if (!found) return [];
      const picture = Object.assign(element('img'), { alt: 'The loss at each rate' });
      picture.src = `data:image/svg+xml,${encodeURIComponent(found.svg)}`;
      return [picture, element('figcaption', '', found.text)];
    });
  }, signal);
  return made;
}

const widget: AnyWidget<TrainerState> = () => {
  let form: FormStore;
  return {
    initialize({ model }) {
      form = new FormStore(model, new Kernel(model));
    },
    render(props) {
      const { el, signal } = props;
      const title = element('span', 'nbnn-title', form.choices.title);
      const actions = element('div', 'nbnn-actions', startButton(form, signal), startingWeights(form, signal));
      const [error, done] = [notice('error'), notice('success')];
      const offer = codeOffer('', element('span', 'nbnn-faint', 'What Start does, in Python'));
      const parts = [fields(form, signal), pendingNotice(form.kernel, signal), error, foundRate(form, signal), offer.node];
      el.append(
        card('trainer', element('div', 'nbnn-bar', title, actions), ...parts, tries(form, signal), done),
        inner(props, 'run_view'),
        inner(props, 'comparison_view'),
      );
      form.watch(() => {
        showText(error, form.answer?.kind === 'failed' ? form.answer.message : null);
        showText(done, form.answer?.kind === 'done' ? form.answer.message : null);
        offer.show(form.code);
        offer.node.inert = !form.isKnownToKernel;
      }, signal);
    },
  };
};

export default widget;
