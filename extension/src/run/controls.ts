/** The buttons that steer a run, and the notices that come with them. */

import { notice } from '../card';
import { button, element, setPending, setText, showText } from '../dom';
import type { Control, OtherRun, RunState } from '../messages';
import type { RunStore } from './store';

function control(run: RunStore, kind: Control['kind'], label: string, signal: AbortSignal): HTMLButtonElement {
  const made = button(label, () => void run.command({ kind }));
  run.kernel.watch(() => setPending(made, run.kernel.isPending(kind)), signal);
  return made;
}

const STEERING: [Control['kind'], string, RunState[]][] = [
  ['pause', 'Pause', ['running']],
  ['resume', 'Resume', ['paused']],
  ['stop', 'Stop', ['queued', 'running', 'paused']],
];

export function steeringButtons(run: RunStore, signal: AbortSignal): HTMLElement[] {
  return STEERING.map(([kind, label, states]) => {
    const made = control(run, kind, label, signal);
    made.classList.toggle('nbnn-primary', kind === 'resume');
    run.watch(() => (made.hidden = !states.includes(run.status.state)), signal);
    return made;
  });
}

export function logScaleSwitch(run: RunStore, signal: AbortSignal): HTMLElement {
  const made = button('Log scale', () => run.toggleLogScale());
  made.title = 'Draw the loss on a logarithmic axis';
  run.watch(() => {
    made.ariaPressed = String(run.logScale);
    made.hidden = !run.curves.size;
  }, signal);
  return made;
}

export function queueNotice(run: RunStore, signal: AbortSignal): HTMLElement {
  const text = element('span');
  const replace = control(run, 'replace_previous', '', signal);
  const made = notice('info', element('div', 'nbnn-row', text, element('div', 'nbnn-actions', replace)));
  run.watch(() => {
    const { behind } = run.status;
    made.hidden = behind === null;
    if (behind === null) return;
    setText(text, `Queued behind ${behind}, which trains the same weights.`);
    setText(replace, `Stop ${behind} and start where it started`);
  }, signal);
  return made;
}

export function errorNotices(run: RunStore, signal: AbortSignal): HTMLElement[] {
  const [failure, refusal] = [notice('error'), notice('error')];
  run.watch(() => {
    showText(failure, run.status.error);
    showText(refusal, run.refusal);
  }, signal);
  return [failure, refusal];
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
  let shown = '';
  run.watch(() => {
    const { others } = run.status;
    // A button that is rebuilt between press and release loses its click.
    if (JSON.stringify(others) === shown) return;
    shown = JSON.stringify(others);
    list.hidden = !others.length;
    list.replaceChildren(element('span', 'nbnn-faint', 'Also active'), ...others.map(entry));
  }, signal);
  return list;
}
