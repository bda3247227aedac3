/** The buttons that are always at hand, and the notices that come with them. */

import { notice, withActions } from '../card';
import { element, setText } from '../dom';
import { Forms } from './forms';
import type { Control, RunState } from './messages';
import type { RunStore } from './store';

const STEERING: [Control['kind'], string, RunState[]][] = [
  ['pause', 'Pause', ['running']],
  ['resume', 'Resume', ['paused']],
  ['stop', 'Stop', ['queued', 'running', 'paused']],
];

export function steeringButtons(run: RunStore, signal: AbortSignal): HTMLElement[] {
  return STEERING.map(([kind, label, states]) => {
    const made = new Forms(run, signal).action(label, () => ({ kind }), kind === 'resume' ? 'nbnn-primary' : '');
    run.watch(() => {
      const { state, has_lost_workers } = run.status;
      made.hidden = !(states.includes(state) || (kind === 'resume' && has_lost_workers));
    }, signal);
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
