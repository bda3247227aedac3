/** The graph of a diverged run, with the layer at fault in sight. */

import type { AnyModel } from '@anywidget/types';

import { element, onResize } from '../dom';
import { Viewport } from '../graph/viewport';
import type { RunViewState } from './store';

import '../graph/graph.css';

export function faultGraph(model: AnyModel<RunViewState>, signal: AbortSignal): HTMLElement {
  const viewport = new Viewport({ left: 0, top: 0, scale: 1, placing: 'start' }, signal);
  const made = element('div', 'nbnn-fault', viewport.node);
  const aim = () => {
    const box = viewport.find(model.get('fault')?.key ?? null);
    if (box && made.clientWidth) viewport.bringIntoSight(box);
  };
  const draw = () => {
    const fault = model.get('fault');
    made.hidden = !fault;
    if (fault) viewport.show(fault.svg, null);
    for (const box of viewport.boxes()) box.dataset.colouring = 'kind';
    aim();
  };
  // It has no size until the view is in the page.
  onResize(made, aim, signal);
  model.on('change:fault', draw);
  draw();
  return made;
}
