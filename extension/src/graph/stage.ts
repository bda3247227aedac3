/** The picture, and what clicks and keys do to it. */

import { button, element, showText } from '../dom';
import { actionBar, ACTIONS, dragToMerge, palette } from './build';
import type { Action, Overlay } from './messages';
import { paint, showPreviews } from './overlay';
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
    const reverse = () => void graph.reverse(event.shiftKey ? 'redo' : 'undo');
    const withControl = event.key.toLowerCase() === 'z' ? reverse : undefined;
    const action = event.ctrlKey || event.metaKey ? withControl : keyActions(graph, viewport, search, event.shiftKey)[event.key];
    if (!action || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  });
  dragToMerge(node, graph);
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
  const hint = element('span', 'nbnn-hint nbnn-faint', 'Click a layer or a shape · Drag to pan · Ctrl + scroll to zoom');
  const buttons = element('div', 'nbnn-zoom nbnn-actions', foldAll, zoomOut, zoomIn, fit);
  const footer = element('div', 'nbnn-footer', actionBar(graph, signal), hint, buttons);
  const choices = palette(graph, () => node.focus({ preventScroll: true }), signal);
  return element('div', 'nbnn-stage', legend, node, choices, footer);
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
    showPreviews(viewport.boxes(), graph.status.previews);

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
  const ends = event.target instanceof Element ? event.target.closest<SVGGElement>('[data-ends]')?.dataset.ends : '';
  const [source, target] = ends?.split(' ') ?? [];
  if (source && graph.status.can_build && graph.status.locked === null) void graph.offer('insert', source, target || null);
  const box = boxAt(event);
  if (!box) return;
  const onToggle = event.target instanceof Element && event.target.matches('.toggle, .heading *');
  if (onToggle) toggle(box, graph);
  else if (graph.merging !== null) void graph.offer('merge', graph.merging, box.dataset.key ?? null);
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
  const enter = () =>
    graph.merging === null ? toggle(viewport.find(graph.selected), graph) : void graph.offer('merge', graph.merging, graph.selected);
  const actions = Object.entries(ACTIONS).map(([action, { key }]) => [key, () => void graph.begin(action as Action)] as const);
  return {
    ...Object.fromEntries(actions),
    ArrowUp: () => (shift ? viewport.pan(0, KEY_PAN) : step(-1)),
    ArrowDown: () => (shift ? viewport.pan(0, -KEY_PAN) : step(1)),
    ArrowLeft: () => viewport.pan(KEY_PAN, 0),
    ArrowRight: () => viewport.pan(-KEY_PAN, 0),
    Enter: shift ? undefined : enter,
    Escape: () => (graph.merging === null ? graph.select(null) : graph.closePalette()),
    '/': () => search.focus(),
    '+': () => viewport.zoom(ZOOM_STEP),
    '-': () => viewport.zoom(1 / ZOOM_STEP),
    '0': () => viewport.fit(),
  };
}
