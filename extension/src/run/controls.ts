/** The buttons that are always at hand, and the notices that come with them. */

import { notice, withActions } from '../card';
import { button, element, fillWhenChanged, setPending, setText } from '../dom';
import { count } from '../format';
import { Forms } from './forms';
import type { Control, OtherRun, RunState } from './messages';
import type { RunStore } from './store';

const STEERING: [Control['kind'], string, RunState[]][] = [
  ['pause', 'Pause', ['running']],
  ['resume', 'Resume', ['paused']],
  ['stop', 'Stop', ['queued', 'running', 'paused']],
];

export function steeringButtons(run: RunStore, signal: AbortSignal): HTMLElement[] {
  return STEERING.map(([kind, label, states]) => {
    const made = new Forms(run, signal).action(label, () => ({ kind }), kind === 'resume' ? 'nbnn-primary' : '');
    run.watch(() => (made.hidden = !states.includes(run.status.state)), signal);
    return made;
  });
}

export function queueNotice(run: RunStore, signal: AbortSignal): HTMLElement {
  const text = element('span');
  const replace = new Forms(run, signal).action('', () => ({ kind: 'replace_previous' }));
  const made = notice('info', withActions(text, replace));
  run.watch(() => {
    const { behind } = run.status;
    made.hidden = behind === null;
    if (behind === null) return;
    setText(text, `Queued behind ${behind}, which trains the same weights.`);
    setText(replace, `Stop ${behind} and start where it started`);
  }, signal);
  return made;
}

/** After a divergence, it offers to try again. */
export function failureNotice(run: RunStore, signal: AbortSignal): HTMLElement {
  const forms = new Forms(run, signal);
  const text = element('div');
  const step = () => run.status.diverged?.safe_step ?? 0;
  const command = () => ({ kind: 'retry', step: step(), learning_rate: forms.value('retry') }) as const;
  const retry = forms.action('', command, 'nbnn-primary');
  const rate = forms.field('retry', 'Lower rate', { initial: () => run.status.diverged?.suggested_rate ?? '' });
  const offer = forms.group(rate, retry);
  const made = notice('error', text, offer);
  run.watch(() => {
    const { error, diverged } = run.status;
    made.hidden = !error;
    offer.hidden = !diverged;
    setText(text, error ?? '');
    setText(retry, diverged ? `Rewind to step ${count(diverged.safe_step)} and go on` : '');
  }, signal);
  return made;
}

/** Running a cell again leaves its earlier run training, with no view and no variable. */
export function otherRuns(run: RunStore, signal: AbortSignal): HTMLElement {
  const list = element('div', 'nbnn-others nbnn-row');
  const entry = ({ key, name, state }: OtherRun) => {
    const stop = button('Stop', () => {
      setPending(stop, true);
      void run.command({ kind: 'stop_other', key }).then(() => setPending(stop, false));
    });
    stop.ariaLabel = `Stop ${name}`;
    return element('span', 'nbnn-row', name, element('span', 'nbnn-faint', state), stop);
  };
  run.watch(() => {
    const { others } = run.status;
    list.hidden = !others.length;
    fillWhenChanged(list, others, () => [element('span', 'nbnn-faint', 'Also active'), ...others.map(entry)]);
  }, signal);
  return list;
}
