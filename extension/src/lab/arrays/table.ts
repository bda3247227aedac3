/** The table. Its rows are kept while their cells fill in, so that a click or the focus is never lost. */

import { button, element, fillWhenChanged, setText } from '../../dom';
import { count } from '../../format';
import { contentsOf, type Row, sorted } from './columns';
import type { ArraysStore } from './store';

const ROWS_AT_A_TIME = 500;

export function table(arrays: ArraysStore, signal: AbortSignal): HTMLElement {
  const [head, body] = [element('tr'), element('tbody')];
  const lines = new Map<string, HTMLElement>();
  const nothing = element('p', 'nbnn-faint');
  let limit = ROWS_AT_A_TIME;
  const more = button('', () => {
    limit += ROWS_AT_A_TIME;
    draw();
  });

  const lineOf = (row: Row, columns: number) => {
    const line = lines.get(row.name) ?? newLine(() => void arrays.select(row.name));
    lines.set(row.name, line);
    line.ariaSelected = String(row.name === arrays.selected);
    line.tabIndex = row.selectable ? 0 : -1;
    fillWhenChanged(line, [row, columns], () => cellsOf(row, columns));
    return line;
  };

  const draw = () => {
    const { headings, rows } = contentsOf(arrays);
    const words = arrays.query.toLowerCase().split(/\s+/);
    const matches = rows.filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)));
    const shown = sorted(matches, arrays.sorting).slice(0, limit);
    const made = shown.map((row) => lineOf(row, headings.length));
    fillWhenChanged(head, headings, () => headings.map((heading, column) => sorter(heading, () => arrays.sortBy(column))));
    const { column, sign } = arrays.sorting ?? {};
    [...head.children].forEach((cell, place) => (cell.ariaSort = place !== column ? null : sign === 1 ? 'ascending' : 'descending'));
    fillWhenChanged(body, shown.map(({ name }) => name), () => made);
    more.hidden = matches.length <= limit;
    setText(more, `Show more (${count(matches.length - limit)} left)`);
    nothing.hidden = matches.length > 0;
    setText(nothing, rows.length ? 'No array matches.' : arrays.comparison ? 'Comparing…' : 'The file has no arrays.');
  };
  arrays.watch(draw, signal);
  return element('div', 'nbnn-array-table', element('table', '', element('thead', '', head), body), nothing, more);
}

function sorter(heading: string, sort: () => void): HTMLElement {
  return element('th', '', Object.assign(element('button', '', heading), { onclick: sort, title: 'Sort' }));
}

function newLine(select: () => void): HTMLElement {
  const line = element('tr');
  const choose = () => {
    if (line.tabIndex === 0) select();
  };
  line.addEventListener('click', choose);
  line.addEventListener('keydown', (event) => {
    if (event.key === 'Enter') choose();
  });
  return line;
}

function cellsOf({ name, cells, alarm }: Row, columns: number): HTMLElement[] {
  const made = cells.map((text, place) => element('td', place === alarm ? 'nbnn-alarm' : '', text));
  made.at(-1)?.setAttribute('colspan', String(columns - cells.length));
  // A long name wraps between its words.
  const words = name.split(/(?<=[_.:/])/).flatMap((word) => [word, element('wbr')]);
  return [element('td', '', ...words), ...made];
}
