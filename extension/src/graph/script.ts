/** The code of the edits that were made in a view. JupyterLab keeps it in a cell; elsewhere it is there to copy. */

import { element } from '../dom';
import { codeOffer, TAKES_CELLS } from '../offer';
import type { GraphStore } from './store';

export const SCRIPT_EVENT = 'nbnn:script';
export const TAB_EVENT = 'nbnn:tab';

export function script(graph: GraphStore, signal: AbortSignal): HTMLElement {
  const offer = codeOffer('', element('span', '', 'Your edits. Put them in a cell below this one, for Run All.'));
  const node = element('div', 'nbnn-script', offer.node);
  const written = new Map(graph.status.scripts.map(({ id, code }) => [id, code]));
  graph.watch(() => {
    const { scripts } = graph.status;
    for (const detail of scripts.filter(({ id, code }) => code !== written.get(id))) {
      written.set(detail.id, detail.code);
      node.dispatchEvent(new CustomEvent(SCRIPT_EVENT, { detail, bubbles: true }));
    }
    const code = scripts.flatMap((each) => each.code || []).join('\n');
    offer.show(node.closest(`.${TAKES_CELLS}`) ? '' : code);
  }, signal);
  return node;
}
