/** How far a run is, how fast it goes, and on which device. */

import { element, setText, showText } from '../dom';
import { count, duration } from '../format';
import type { RunStatus } from './messages';
import type { RunStore } from './store';

export function stateBadge(run: RunStore, signal: AbortSignal): HTMLElement {
  const badge = element('span', 'nbnn-state');
  badge.role = 'status';
  run.watch(() => {
    const { state, compiling } = run.status;
    Object.assign(badge.dataset, { state, broken: run.verdict?.is_broken === true });
    setText(badge, state === 'running' && compiling ? 'compiling' : state);
  }, signal);
  return badge;
}

export function progressBar(run: RunStore, signal: AbortSignal): HTMLElement {
  const filled = element('div');
  const bar = element('div', 'nbnn-progress', filled);
  bar.role = 'progressbar';
  run.watch(() => {
    const { state, step, total_steps } = run.status;
    Object.assign(bar.dataset, { state, broken: run.verdict?.is_broken === true });
    bar.ariaValueNow = String(step);
    bar.ariaValueMax = String(total_steps);
    filled.style.width = `${(100 * step) / Math.max(total_steps, 1)}%`;
  }, signal);
  return bar;
}

/** A figure that is null is left out. */
const FIGURES: Record<string, (status: RunStatus) => string | null> = {
  epoch: ({ step, step_shift, steps_per_epoch, epochs }) =>
    `${count(Math.ceil((step - step_shift) / steps_per_epoch))} / ${count(epochs)}`,
  step: ({ step, total_steps }) => `${count(step)} / ${count(total_steps)}`,
  'examples a second': ({ examples_per_second: rate }) => (rate === null ? '–' : count(rate)),
  'time left': ({ state, seconds_left: left }) =>
    left !== null && (state === 'running' || state === 'paused') ? duration(left) : '–',
  'learning rate': ({ learning_rate }) => learning_rate,
  device: ({ device }) => device,
  'exchanging gradients': ({ workers, exchange_share: share }) =>
    workers.length < 2 ? null : share === null ? '–' : `${Math.round(100 * share)}% of the time`,
};

export function figures(run: RunStore, signal: AbortSignal): HTMLElement {
  const entries = Object.entries(FIGURES).map(([label, describe]) => {
    const value = element('div', 'nbnn-figure');
    const entry = element('div', '', element('div', 'nbnn-faint', label), value);
    let widest = 0;
    run.watch(() => {
      const text = describe(run.status);
      entry.hidden = text === null;
      if (text === null) return;
      setText(value, text);
      // It never shrinks, or numbers that waver would push their neighbours about.
      if (/^\d/.test(text)) value.style.minWidth = `${0.9 * (widest = Math.max(widest, text.length))}ch`;
    }, signal);
    return entry;
  });
  return element('div', 'nbnn-figures', ...entries);
}

const MOST_NAMED = 4;

export function smallPrint(run: RunStore, signal: AbortSignal): HTMLElement {
  const [heldOut, reason, saved] = [element('span'), element('span'), element('span')];
  const crew = element('span');
  run.watch(() => {
    const { state, device_reason, saved_to, split, workers } = run.status;
    const others = workers.length > MOST_NAMED ? ` and ${count(workers.length - MOST_NAMED)} more` : '';
    showText(crew, workers.length ? `Workers: ${workers.slice(0, MOST_NAMED).join(', ')}${others}` : null);
    crew.title = workers.join('\n');
    showText(heldOut, split && `Validation: ${split}`);
    showText(saved, saved_to && `Saved for nbnn.resume in ${saved_to}`);
    showText(reason, state === 'queued' ? null : `Why this device: ${device_reason}`);
  }, signal);
  return element('div', 'nbnn-row nbnn-faint nbnn-small-print', heldOut, reason, crew, saved);
}
