/** How a run is going, or why it failed: one line, and the one button that helps. */

import { notice, withActions } from '../card';
import { element, setText } from '../dom';
import { count } from '../format';
import { Forms } from './forms';
import type { Finding } from './messages';
import type { RunStore } from './store';

function labelOf({ remedy, step, epochs }: Finding): string {
  if (remedy === 'retry') return `Rewind to step ${count(step)} and go on`;
  if (remedy === 'extend') return `Add ${count(epochs ?? 1)} epoch${epochs === 1 ? '' : 's'}`;
  return remedy === 'restore_best' ? 'Restore the best' : 'Show the worst examples';
}

export function verdictNotice(run: RunStore, signal: AbortSignal): HTMLElement {
  const forms = new Forms(run, signal);
  const actions = {
    retry: forms.action('', () => ({ kind: 'retry', step: run.verdict?.step ?? 0, learning_rate: forms.value('retry') })),
    extend: forms.action('', () => ({ kind: 'add_epochs', text: String(run.verdict?.epochs ?? 1) })),
    restore_best: forms.action('', () => ({ kind: 'restore_best' })),
    report: element('button', 'nbnn-button'),
  };
  actions.report.addEventListener('click', () => run.tab === 'Examples' || run.toggleTab('Examples'));
  const rate = forms.field('retry', 'Rate', {
    initial: () => run.retryRate?.rate ?? '',
    hint: () => (run.kernel.isPending('find_retry_rate') ? 'trying rates…' : 'find one'),
  });
  const [text, offer] = [element('span'), forms.group(rate, ...Object.values(actions))];
  const made = notice('info', withActions(text, offer));
  made.classList.add('nbnn-verdict');
  run.watch(() => {
    const { verdict, status } = run;
    const isBroken = status.error !== null || verdict?.is_broken === true;
    made.hidden = status.error === null && verdict === null;
    made.dataset.kind = verdict?.kind ?? '';
    made.role = isBroken ? 'alert' : 'status';
    made.classList.toggle('nbnn-error', isBroken);
    setText(text, status.error ?? verdict?.text ?? '');
    offer.hidden = !verdict?.remedy;
    rate.hidden = verdict?.remedy !== 'retry';
    rate.title = run.retryRate?.reason ?? 'Left empty, it is found by trying rates on copies.';
    for (const [remedy, action] of Object.entries(actions)) {
      action.hidden = verdict?.remedy !== remedy;
      action.classList.toggle('nbnn-primary', isBroken);
      setText(action, verdict && !action.hidden ? labelOf(verdict) : '');
    }
  }, signal);
  return made;
}
