/** The whole view of a graph, for the widget and for JupyterLab's tab of a file. */

import { card } from '../card';
import { element, setText } from '../dom';
import { inspector } from './inspector';
import { notes, shapeForm } from './notes';
import { script } from './script';
import { searchBox } from './search';
import { stage } from './stage';
import type { GraphStore } from './store';
import { toolbar } from './toolbar';

import './graph.css';

/** What the host adds: buttons beside the title, and elements above and below the picture. */
interface Additions {
  buttons: HTMLElement[];
  above?: HTMLElement[];
  below?: HTMLElement[];
}

export function graphCard(graph: GraphStore, added: Additions, signal: AbortSignal): HTMLElement {
  const [title, summary] = [element('span', 'nbnn-title'), element('span', 'nbnn-faint')];
  graph.watch(() => {
    setText(title, graph.drawing.title);
    setText(summary, graph.drawing.summary);
  }, signal);
  const search = searchBox(graph);
  return card(
    'graph',
    element('div', 'nbnn-bar', title, summary, element('div', 'nbnn-actions', ...added.buttons)),
    ...(added.above ?? []),
    toolbar(graph, search.box, signal),
    shapeForm(graph, signal),
    element('div', 'nbnn-desk', stage(graph, search.field, signal), inspector(graph, signal)),
    ...(added.below ?? []),
    ...notes(graph, signal),
    script(graph, signal),
  );
}
