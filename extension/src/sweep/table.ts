/** A row for each trial, best first. */

import { swatch } from '../curves/annotations';
import { element } from '../dom';
import { count } from '../format';
import type { Standings, TrialRow } from './messages';

export function trialTable({ columns, trials, count: all }: Standings): HTMLElement {
  const heads = ['trial', 'state', ...columns].map((text) => element('th', '', text));
  const across = (className: string, text: string) => {
    const cell = element('td', className, text);
    cell.colSpan = heads.length;
    return element('tr', '', cell);
  };
  const rows = trials.flatMap((trial) => [row(trial), ...(trial.error ? [across('nbnn-why', trial.error)] : [])]);
  const rest = all > trials.length ? [across('nbnn-faint', `and ${count(all - trials.length)} more`)] : [];
  return element('table', '', element('thead', '', element('tr', '', ...heads)), element('tbody', '', ...rows, ...rest));
}

function row({ number, state, colour, cells }: TrialRow): HTMLElement {
  const name = element('td', '', swatch(colour ?? 'transparent'), `#${number}`);
  const made = element('tr', '', name, ...[state, ...cells].map((text) => element('td', '', text)));
  made.dataset.state = state;
  return made;
}
