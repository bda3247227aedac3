/** Where the model goes wrong: a confusion matrix with the worst examples, or predicted against true. */

import { element, fillWhenChanged, setText, showText } from '../dom';
import { count } from '../format';
import { explanation, picture } from './explanation';
import { Forms } from './forms';
import type { Classification, Mistake } from './messages';
import { scatter } from './scatter';
import type { RunStore } from './store';

import './report.css';

/** Longer names of classes stand upright above their columns. */
const LONGEST_LEVEL_NAME = 3;
/** Longer ones would break in mid-word under a thumbnail. */
const LONGEST_NARROW_NAME = 10;

export function examplesTab(run: RunStore, signal: AbortSignal): HTMLElement[] {
  const summary = element('span', 'nbnn-title');
  const [caption, body] = [element('span', 'nbnn-faint'), element('div', 'nbnn-report')];
  const forms = new Forms(run, signal);
  const refresh = forms.action('Refresh', () => run.reportCommand);
  const outputs = run.choices.outputs.map((name): [string, string] => [name, name]);
  const chooser = outputs.length > 1 ? [forms.group(forms.choice('output', 'Output', outputs))] : [];
  const asking = forms.group(forms.field('row', 'Row'), forms.action('Why this answer?', () => run.explainCommand));
  const why = element('section', 'nbnn-why');
  why.ariaLabel = 'Why this answer';
  let shown: RunStore['report'] | undefined;
  run.watch(() => {
    const { report, explained } = run;
    refresh.hidden = run.status.state !== 'running';
    showText(summary, report?.summary ?? null);
    setText(caption, report?.caption ?? (run.answer ? '' : 'Predicting…'));
    [asking.hidden, why.hidden] = [!report, !explained];
    fillWhenChanged(why, explained, () => (explained ? explanation(explained) : []));
    for (const card of body.querySelectorAll<HTMLElement>('[data-row]')) {
      card.ariaPressed = String(card.dataset.row === String(explained?.row));
    }
    if (report === shown) return;
    shown = report;
    if (!report) body.replaceChildren();
    else if (report.kind === 'classification') body.replaceChildren(confusion(report), worst(report.worst, run));
    else body.replaceChildren(section('Predicted against true', scatter(report)), worst(report.worst, run));
  }, signal);
  const heading = element('div', 'nbnn-row nbnn-remark', summary, caption, element('div', 'nbnn-actions', refresh));
  return [...chooser, heading, body, asking, why];
}

function section(title: string, content: Node): HTMLElement {
  const made = element('section', '', element('div', 'nbnn-title', title), content);
  made.ariaLabel = title;
  return made;
}

function confusion({ classes, confusion }: Classification): HTMLElement {
  const header = (name: string, scope: string) => {
    const made = element('th', '', element('span', '', name));
    made.scope = scope;
    made.title = name;
    return made;
  };
  const rows = confusion.map((counts, row) => {
    const total = counts.reduce((sum, each) => sum + each, 0);
    const cells = counts.map((number, place) => {
      const cell = element('td', row === place ? 'nbnn-right' : '', number ? count(number) : '');
      // The root, so that a few mistakes still show beside many hits.
      cell.style.setProperty('--share', String(Math.sqrt(number / Math.max(total, 1))));
      cell.title = `${count(number)} of ${classes[row] ?? ''} taken for ${classes[place] ?? ''}`;
      return cell;
    });
    return element('tr', '', header(classes[row] ?? '', 'row'), ...cells);
  });
  const top = element('tr', '', element('th'), ...classes.map((name) => header(name, 'col')));
  top.classList.toggle('nbnn-upright', classes.some((name) => name.length > LONGEST_LEVEL_NAME));
  const legend = element('div', 'nbnn-faint', 'A row for each true class, a column for each predicted');
  const table = element('div', 'nbnn-confusion', element('table', '', top, ...rows));
  return section('Confusion matrix', element('div', '', legend, table));
}

function worst(mistakes: Mistake[], run: RunStore): HTMLElement {
  const legend = element('div', 'nbnn-faint', 'True → predicted, with the highest loss first. Click one to see why');
  const list = element('div', 'nbnn-mistakes', ...mistakes.map((each) => mistake(each, run)));
  const longest = Math.max(...mistakes.flatMap((each) => [each.true.length, each.predicted.length]));
  list.classList.toggle('nbnn-wordy', longest > LONGEST_NARROW_NAME);
  return section('Worst examples', element('div', '', legend, list));
}

function mistake({ row, true: truth, predicted, loss, image }: Mistake, run: RunStore): HTMLElement {
  const verdict = element('div', '', `${truth} → `, element('b', truth === predicted ? '' : 'nbnn-wrong', predicted));
  const facts = [`row ${count(row)}`, `loss ${loss}`].map((text) => element('div', 'nbnn-faint', text));
  const made = element('div', '', verdict, ...facts);
  if (image) made.prepend(picture(image, `Row ${row}`));
  [made.role, made.tabIndex, made.dataset.row] = ['button', 0, String(row)];
  made.addEventListener('click', () => run.explain(row));
  made.addEventListener('keydown', (event) => event.key === 'Enter' && !event.shiftKey && run.explain(row));
  return made;
}
