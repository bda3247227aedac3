/** The row of tools above the picture. */

import { button, element } from '../dom';
import { copy } from '../offer';
import type { Colouring, Export } from './messages';
import { TAB_EVENT } from './script';
import type { GraphStore } from './store';

const FORMATS: Export['format'][] = ['svg', 'png', 'dot'];

export function toolbar(graph: GraphStore, search: HTMLElement, signal: AbortSignal): HTMLElement {
  const undo = button('Undo', () => void graph.reverse('undo'));
  const redo = button('Redo', () => void graph.reverse('redo'));
  const tab = button('Open in a tab', () => tab.dispatchEvent(new CustomEvent(TAB_EVENT, { bubbles: true })), 'nbnn-insert');
  const code = button('Copy code', () => void copyCode(graph));
  code.title = 'Python that builds this model, as it is now';
  const exports = FORMATS.map((format) => {
    const made = button(format.toUpperCase(), () => void download(graph, format));
    made.title = `Export the picture as ${format.toUpperCase()}`;
    return made;
  });
  graph.watch(() => {
    const { status } = graph;
    for (const [control, edit] of [[undo, status.undo], [redo, status.redo]] as const) {
      control.hidden = edit === null;
      control.disabled = status.locked !== null;
      control.title = status.locked ?? `${control.textContent} ${edit ?? ''}`;
    }
    code.hidden = !status.is_model;
  }, signal);
  const actions = element('div', 'nbnn-actions', undo, redo, code, tab, element('div', 'nbnn-segments', ...exports));
  return element('div', 'nbnn-tools nbnn-row', search, colourChoice(graph, signal), actions);
}

function colourChoice(graph: GraphStore, signal: AbortSignal): HTMLElement {
  const choice = element('select', 'nbnn-input');
  choice.ariaLabel = 'Colour by';
  choice.addEventListener('change', () => void graph.perform({ kind: 'colour', colouring: choice.value as Colouring }));
  let shown = '';
  graph.watch(() => {
    const { colourings } = graph.status;
    // A change would close the list under the user's pointer, so the many updates of a run must not touch it.
    const now = [graph.overlay.colouring, ...colourings].join();
    if (now === shown) return;
    shown = now;
    choice.replaceChildren(...colourings.map((each) => new Option(`Colour by ${each}`, each)));
    choice.value = graph.overlay.colouring;
    choice.hidden = colourings.length < 2;
  }, signal);
  return choice;
}

async function copyCode(graph: GraphStore): Promise<void> {
  const outcome = await graph.perform({ kind: 'code' });
  if (outcome.kind !== 'code') return;
  graph.showCode(outcome.code);
  if (!(await copy(outcome.code))) graph.showFailure('The browser did not allow copying. Select the code instead.');
}

async function download(graph: GraphStore, format: Export['format']): Promise<void> {
  const outcome = await graph.perform({ kind: 'export', format });
  if (outcome.kind !== 'exported') return;
  const bytes = Uint8Array.from(atob(outcome.base64), (character) => character.charCodeAt(0));
  const link = Object.assign(element('a'), { href: URL.createObjectURL(new Blob([bytes])), download: outcome.name });
  link.click();
  URL.revokeObjectURL(link.href);
}
