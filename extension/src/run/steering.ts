/** The tabs that change the course of a run. */

import { button, element, setText } from '../dom';
import { count } from '../format';
import { Forms } from './forms';
import type { RunStore } from './store';

export function steerTab(run: RunStore, signal: AbortSignal): HTMLElement[] {
  const forms = new Forms(run, signal);
  const rule = element('span', 'nbnn-faint');
  const off = forms.action('Turn off', () => ({ kind: 'never_stop_early' }));
  const stopping = element('div', 'nbnn-row nbnn-remark', rule, off);
  const groups = [
    forms.group(
      forms.field('rate', 'Learning rate', { hint: () => run.status.learning_rate }),
      forms.action('Set', () => ({ kind: 'set_rate', text: forms.value('rate') })),
    ),
    forms.group(
      forms.field('more', 'More epochs', { initial: () => '5' }),
      forms.action('Add', () => ({ kind: 'add_epochs', text: forms.value('more') })),
    ),
    forms.group(
      forms.choice('monitor', 'Stop early on', run.choices.monitors.map((name) => [name, name])),
      forms.field('patience', 'Patience, in epochs', { initial: () => '3' }),
      forms.action('Apply', () => ({
        kind: 'stop_early',
        monitor: forms.value('monitor'),
        patience: forms.value('patience'),
      })),
    ),
  ];
  const restore = forms.action('Restore the best weights', () => ({ kind: 'restore_best' }));
  const effect = element('span', 'nbnn-faint');
  const best = element('div', 'nbnn-row nbnn-remark', restore, effect);
  run.watch(() => {
    const { best_step, state } = run.status;
    best.hidden = best_step === null || state === 'failed' || state === 'queued';
    const stops = state === 'running' || state === 'paused' ? ' The run stops, and' : ' The run';
    setText(effect, `Those of step ${count(best_step ?? 0)}.${stops} keeps its curves.`);
    stopping.hidden = !run.status.early_stopping;
    setText(rule, run.status.early_stopping ?? '');
  }, signal);
  return [...groups, stopping, best];
}

const FORK_SETTINGS = ['learning_rate', 'optimizer', 'batch_size', 'epochs', 'name'];

export function rewindTab(run: RunStore, signal: AbortSignal): HTMLElement[] {
  const forms = new Forms(run, signal);
  const best = button('', () => run.pick(run.status.best_step ?? 0));
  run.watch(() => {
    const { best_step } = run.status;
    best.hidden = best_step === null;
    setText(best, `Pick the best (${count(best_step ?? 0)})`);
  }, signal);
  const back = forms.group(
    forms.field('step', 'Step', { hint: () => 'click a curve' }),
    forms.action('Rewind', () => ({ kind: 'rewind', text: forms.value('step') })),
    best,
  );
  const unchanged = { hint: () => 'unchanged' };
  const optimizers = run.choices.optimizers.map((name): [string, string] => [name, name]);
  const settings = () => Object.fromEntries(FORK_SETTINGS.map((name) => [name, forms.value(name)]));
  const branch = forms.group(
    forms.field('learning_rate', 'Learning rate', unchanged),
    forms.choice('optimizer', 'Optimizer', [['unchanged', ''], ...optimizers]),
    forms.field('batch_size', 'Batch size', unchanged),
    forms.field('epochs', 'Epochs to go', unchanged),
    forms.field('name', 'Name', { hint: () => 'automatic' }),
    forms.action('Fork', () => ({ kind: 'fork', step: forms.value('step'), settings: settings() })),
  );
  const row = (group: HTMLElement, text: string) =>
    element('div', 'nbnn-group nbnn-remark', group, element('span', 'nbnn-faint nbnn-aside', text));
  return [row(back, 'Rewinding drops the later steps.'), row(branch, 'A fork trains its own copy.')];
}
