/** The code of the edits that were made in a view. JupyterLab keeps it in a cell; elsewhere it is there to copy. */

import { element } from '../dom';
import { codeOffer, TAKES_CELLS } from '../offer';
import type { GraphStore } from './store';

export const SCRIPT_EVENT = 'nbnn:script';
export const TAB_EVENT = 'nbnn:tab';

export interface Script {
  /** Tells the views apart, and stays after a reload. */
  id: string;
  code: string;
}

export function script(graph: GraphStore, signal: AbortSignal): HTMLElement {
  const offer = codeOffer('', element('span', '', 'Your edits. Put them in a cell below this one, for Run All.'));
  const node = element('div', 'nbnn-script', offer.node);
  let written = graph.status.script;
  graph.watch(() => {
    const { script: code, script_id: id } = graph.status;
    const detail: Script = { id, code };
    if (code !== written) node.dispatchEvent(new CustomEvent(SCRIPT_EVENT, { detail, bubbles: true }));
    written = code;
    offer.show(node.closest(`.${TAKES_CELLS}`) ? '' : code);
  }, signal);
  return node;
}
