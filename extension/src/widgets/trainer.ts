/** The form that starts a run, with that run's own widget below it. */

import type { AnyWidget, RenderProps } from '@anywidget/types';

import { card, notice, pendingNotice } from '../card';
import { button, element, setPending, showText } from '../dom';
import { Kernel } from '../kernel';
import { nestedViews } from '../nested';
import { fields } from '../trainer/fields';
import { FormStore, type TrainerState } from '../trainer/store';

import '../trainer/trainer.css';

function latestRun({ model, host, signal }: RenderProps<TrainerState>): HTMLElement {
  const nested = nestedViews({ host, signal });
  const show = () => nested.show([model.get('run_view')].filter(Boolean));
  model.on('change:run_view', show);
  show();
  return nested.node;
}

const widget: AnyWidget<TrainerState> = () => {
  let form: FormStore;
  return {
    initialize({ model }) {
      form = new FormStore(model, new Kernel(model));
    },
    render(props) {
      const { model, el, signal } = props;
      const start = button('Start', () => void form.start(), 'nbnn-primary');
      const title = element('span', 'nbnn-title', form.choices.title);
      const bar = element('div', 'nbnn-bar', title, element('div', 'nbnn-actions', start));
      const [error, code] = [notice('error'), element('pre', 'nbnn-code')];
      code.ariaLabel = 'The same in Python';
      const pending = pendingNotice(form.kernel, signal);
      el.append(card('trainer', bar, fields(form, signal), pending, error, code), latestRun(props));

      form.kernel.watch(() => setPending(start, form.kernel.isPending('start')), signal);
      form.watch(() => showText(error, form.error), signal);
      const showCode = () => showText(code, model.get('code'));
      model.on('change:code', showCode);
      showCode();
    },
  };
};

export default widget;
