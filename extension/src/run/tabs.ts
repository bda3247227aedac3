/** The rarer controls, each group behind a tab. None is open at first. */

import { notice } from '../card';
import { lensControls } from '../curves/grid';
import { button, element, showText } from '../dom';
import { codeOffer } from '../offer';
import { examplesTab } from './report';
import { rewindTab, steerTab } from './steering';
import type { RunStore, Tab } from './store';

const TABS: Record<Tab, (run: RunStore, signal: AbortSignal) => HTMLElement[]> = {
  Steer: steerTab,
  Rewind: rewindTab,
  Examples: examplesTab,
  Code: codeTab,
};

export function tabs(run: RunStore, signal: AbortSignal): HTMLElement {
  const [list, lens] = [element('div', 'nbnn-tabs'), lensControls(run.lens, signal)];
  list.role = 'tablist';
  const panels = (Object.keys(TABS) as Tab[]).map((name) => {
    const tab = button(name, () => run.toggleTab(name));
    const panel = element('div', 'nbnn-tab', ...TABS[name](run, signal));
    [tab.role, panel.role, panel.ariaLabel] = ['tab', 'tabpanel', name];
    list.append(tab);
    run.watch(() => {
      panel.hidden = run.tab !== name;
      tab.ariaSelected = String(!panel.hidden);
    }, signal);
    return panel;
  });
  const [done, refusal] = [notice('success'), notice('error')];
  run.watch(() => {
    const { answer } = run;
    lens.hidden = !run.curves.size;
    showText(done, answer && !answer.refused ? answer.text : null);
    showText(refusal, answer?.refused ? answer.text : null);
  }, signal);
  return element('div', '', element('div', 'nbnn-row nbnn-footer', list, lens), ...panels, done, refusal);
}

function codeTab(run: RunStore, signal: AbortSignal): HTMLElement[] {
  const offer = codeOffer('', element('span', 'nbnn-faint', 'Python that repeats this run, with each change at its step.'));
  run.watch(() => offer.show(run.code), signal);
  // A cell may have given its variables other values since.
  for (const approach of ['pointerenter', 'focusin']) {
    offer.node.addEventListener(approach, () => void run.command({ kind: 'run_code' }, true));
  }
  return [offer.node];
}
