/** The picture, and what clicks and keys do to it. */

import { button, element, showText } from '../dom';
import type { Overlay } from './messages';
import { paint } from './overlay';
import type { GraphStore } from './store';
import { Viewport, ZOOM_STEP } from './viewport';

const KEY_PAN = 60;
const KEYS = 'Up and down choose a layer, Enter unfolds and folds, Shift and the arrows pan, and / searches.';

export function stage(graph: GraphStore, search: HTMLElement, signal: AbortSignal): HTMLElement {
  const viewport = new Viewport(graph.camera, signal);
  const { node } = viewport;
  node.role = 'application';
  node.ariaLabel = `Graph. ${KEYS}`;
  node.addEventListener('click', (event) => onClick(event, graph));
  node.addEventListener('dblclick', (event) => {
    if (!boxAt(event)) viewport.fit();
  });
  node.addEventListener('keydown', (event) => {
    const action = keyActions(graph, viewport, search, event.shiftKey)[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
  follow(graph, viewport, signal);

  const zoomOut = button('−', () => viewport.zoom(1 / ZOOM_STEP));
  const zoomIn = button('+', () => viewport.zoom(ZOOM_STEP));
  zoomOut.ariaLabel = 'Zoom out';
  zoomIn.ariaLabel = 'Zoom in';
  const foldAll = button('Fold all', () => {
    graph.select(null);
    graph.camera.placing = 'start';
    void graph.perform({ kind: 'fold_all' });
  });
  const fit = button('Fit', () => viewport.fit());
  const legend = element('div', 'nbnn-legend nbnn-faint');
  graph.watch(() => {
    foldAll.hidden = !node.querySelector('.heading');
    showText(legend, graph.overlay.legend);
  }, signal);
  const hint = element('div', 'nbnn-hint nbnn-faint', 'Click a layer · Drag to pan · Ctrl + scroll to zoom');
  const buttons = element('div', 'nbnn-zoom nbnn-actions', foldAll, zoomOut, zoomIn, fit);
  return element('div', 'nbnn-stage', legend, node, hint, buttons);
}

/** Keep the picture, its overlay and its selected box as the store has them. */
function follow(graph: GraphStore, viewport: Viewport, signal: AbortSignal): void {
  let [svg, faulty]: (string | null)[] = [];
  let overlay: Overlay | undefined;
  let marked: SVGGElement | null = null;
  // After the browser has made room for the inspector or a note.
  const bringIntoSight = (key: string | null) =>
    requestAnimationFrame(() =>
      requestAnimationFrame(() => {
        const box = viewport.find(key);
        if (box) viewport.bringIntoSight(box);
      }),
    );
  graph.watch(() => {
    const redrawn = svg !== graph.drawing.svg;
    if (redrawn) viewport.show((svg = graph.drawing.svg), graph.anchor);
    if (redrawn || overlay !== graph.overlay) paint(viewport.boxes(), (overlay = graph.overlay));

    const selected = viewport.find(graph.selected);
    if (selected && selected.dataset.key !== marked?.dataset.key) bringIntoSight(graph.selected);
    marked?.removeAttribute('aria-current');
    (marked = selected)?.setAttribute('aria-current', 'true');

    const atFault = graph.status.note?.key ?? null;
    if (atFault !== faulty) bringIntoSight((faulty = atFault));
  }, signal);
}

function boxAt(event: Event): SVGGElement | null {
  return event.target instanceof Element ? event.target.closest('[data-key]') : null;
}

function onClick(event: MouseEvent, graph: GraphStore): void {
  const box = boxAt(event);
  if (!box) return;
  const onToggle = event.target instanceof Element && event.target.matches('.toggle, .heading *');
  if (onToggle) toggle(box, graph);
  else graph.select(box.dataset.key ?? null);
}

function toggle(box: SVGGElement | null, graph: GraphStore): void {
  const key = box?.dataset.key;
  if (key && box.querySelector('.toggle')) void graph.fold(box.matches('.heading') ? 'fold' : 'unfold', key);
}

function keyActions(
  graph: GraphStore,
  viewport: Viewport,
  search: HTMLElement,
  shift: boolean,
): Record<string, (() => void) | undefined> {
  const step = (by: number) => {
    const keys = viewport.boxes().map((box) => box.dataset.key);
    const place = keys.indexOf(graph.selected ?? '');
    graph.select(keys[place < 0 ? 0 : place + by] ?? graph.selected);
  };
  return {
    ArrowUp: () => (shift ? viewport.pan(0, KEY_PAN) : step(-1)),
    ArrowDown: () => (shift ? viewport.pan(0, -KEY_PAN) : step(1)),
    ArrowLeft: () => viewport.pan(KEY_PAN, 0),
    ArrowRight: () => viewport.pan(-KEY_PAN, 0),
    Enter: shift ? undefined : () => toggle(viewport.find(graph.selected), graph),
    Escape: () => graph.select(null),
    '/': () => search.focus(),
    '+': () => viewport.zoom(ZOOM_STEP),
    '-': () => viewport.zoom(1 / ZOOM_STEP),
    '0': () => viewport.fit(),
  };
}
