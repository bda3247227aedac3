/** The runs side by side: what differs between them, and how they ended. */

import { swatch } from '../curves/annotations';
import { element } from '../dom';
import type { Compared, TableRow } from '../run/messages';

export function comparisonTable({ runs, differences, results }: Compared): HTMLElement {
  const heads = runs.map(({ name, colour }) => element('th', '', swatch(colour), name));
  const part = (title: string, rows: TableRow[]) => {
    const heading = element('th', 'nbnn-title', title);
    heading.colSpan = runs.length + 1;
    const lines = rows.map(({ label, cells }) =>
      element('tr', '', element('th', 'nbnn-faint', label), ...cells.map((text) => element('td', '', text))),
    );
    return element('tbody', '', element('tr', '', heading), ...lines);
  };
  return element(
    'table',
    '',
    element('thead', '', element('tr', '', element('th'), ...heads)),
    part(differences.length ? 'What differs' : 'No setting differs', differences),
    part('Results', results),
  );
}
