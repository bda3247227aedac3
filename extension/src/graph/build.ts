/** The buttons that change a model's structure, and the palette that they open. */

import { button, element, setText } from '../dom';
import type { Action, Choice } from './messages';
import { section } from './parts';
import type { GraphStore } from './store';

/** With the key that does the same. */
export const ACTIONS: Record<Action, { label: string; key: string; title: string }> = {
  insert: { label: 'Insert after', key: 'i', title: 'Put a layer behind this one' },
  branch: { label: 'Branch', key: 'b', title: 'Start a second path from this output' },
  merge: { label: 'Merge with', key: 'm', title: 'Join this output with another, as in a residual connection' },
  replace: { label: 'Replace', key: 'r', title: 'Put another layer in its place' },
  duplicate: { label: 'Duplicate', key: 'd', title: 'Put a layer with the same settings behind it' },
  remove: { label: 'Remove', key: 'Delete', title: 'Take it out' },
  keep: { label: 'Keep as output', key: 'k', title: 'Make the branches outputs of the model' },
  cut: { label: 'Cut here', key: 'c', title: 'End the model here, for a new head' },
  freeze: { label: 'Freeze up to here', key: 'f', title: 'Train neither this layer nor those before it' },
};

export function actionBar(graph: GraphStore, signal: AbortSignal): HTMLElement {
  const state = () => ({
    actions: graph.status.locked === null ? (graph.inspected?.actions ?? []) : [],
    merging: graph.merging !== null,
  });
  const bar = section(graph, signal, state, ({ actions, merging }) => {
    if (merging) {
      const cancel = button('Cancel', () => graph.closePalette());
      return [element('span', '', 'Click the other layer, or choose it with the arrows and Enter.'), cancel];
    }
    return actions.map((action) => {
      const { label, key, title } = ACTIONS[action];
      return Object.assign(button(label, () => void graph.begin(action)), { title: `${title} (${key})` });
    });
  });
  bar.className = 'nbnn-build nbnn-row';
  return bar;
}

export function palette(graph: GraphStore, done: () => void, signal: AbortSignal): HTMLElement {
  const [title, field, list] = [element('div', 'nbnn-title'), element('input', 'nbnn-input'), element('div', 'nbnn-choices')];
  const hint = element('div', 'nbnn-faint', 'Enter takes it. Tab lets you change its settings first.');
  const panel = element('div', 'nbnn-palette', title, field, list, hint);
  Object.assign(field, { placeholder: 'Search', ariaLabel: 'Search the palette', spellcheck: false });
  list.role = 'listbox';
  let shown: Choice[] = [];
  let active = 0;

  const draw = () => {
    const typed = field.value.trim();
    const matching = (graph.palette?.choices ?? []).filter(({ text }) => text.toLowerCase().includes(typed.toLowerCase()));
    shown = typed.endsWith(')') ? [{ text: typed, fits: true, result: '' }] : matching;
    const options = shown.map(({ text, fits, result }, place) => {
      const option = element('div', fits ? '' : 'nbnn-faint', element('code', '', text), element('span', 'nbnn-faint', result));
      Object.assign(option, { role: 'option', ariaSelected: String(place === active) });
      option.addEventListener('click', () => void graph.build(text));
      return option;
    });
    list.replaceChildren(...(options.length ? options : [element('div', 'nbnn-faint', 'Write it out, as in Dense(8)')]));
    options[active]?.scrollIntoView({ block: 'nearest' });
  };

  const keys: Record<string, (() => void) | undefined> = {
    ArrowDown: () => (active = Math.min(active + 1, shown.length - 1)),
    ArrowUp: () => (active = Math.max(active - 1, 0)),
    Tab: () => ([field.value, active] = [shown[active]?.text ?? field.value, 0]),
    Enter: () => shown[active] && void graph.build(shown[active]?.text ?? ''),
    Escape: () => graph.closePalette(),
  };
  field.addEventListener('keydown', (event) => {
    if (!keys[event.key] || event.shiftKey) return;
    event.preventDefault();
    keys[event.key]?.();
    draw();
  });
  field.addEventListener('input', () => {
    active = 0;
    draw();
  });

  let opened = graph.palette;
  panel.hidden = true;
  graph.watch(() => {
    if (opened === graph.palette) return;
    [opened, field.value, active] = [graph.palette, '', 0];
    panel.hidden = opened === null;
    if (opened === null) {
      done();
      return;
    }
    setText(title, opened.action === 'remove' ? 'Which input goes on?' : ACTIONS[opened.action].label);
    draw();
    field.focus({ preventScroll: true });
  }, signal);
  return panel;
}

/** Dragging one box onto another merges them. */
export function dragToMerge(node: HTMLElement, graph: GraphStore): void {
  const keyAt = (target: EventTarget | null) =>
    target instanceof Element ? target.closest<SVGGElement>('.layer')?.dataset.key : undefined;
  const begin = (start: PointerEvent) => {
    const from = keyAt(start.target);
    if (!from || start.button !== 0 || !graph.status.can_merge || graph.status.locked !== null) return;
    // Or the picture would pan.
    start.stopPropagation();
    const dragging = new AbortController();
    const thread = element('div', 'nbnn-thread');
    const follow = ({ clientX, clientY }: PointerEvent) => {
      const { left, top } = node.getBoundingClientRect();
      const [across, down] = [clientX - start.clientX, clientY - start.clientY];
      const at = `translate(${start.clientX - left}px, ${start.clientY - top}px) rotate(${Math.atan2(down, across)}rad)`;
      Object.assign(thread.style, { width: `${Math.hypot(across, down)}px`, transform: at });
      node.append(thread);
    };
    const drop = ({ target, type }: PointerEvent) => {
      dragging.abort();
      thread.remove();
      const onto = keyAt(target);
      if (type === 'pointerup' && onto && onto !== from) void graph.offer('merge', onto, from);
    };
    const { signal } = dragging;
    window.addEventListener('pointermove', follow, { signal });
    for (const end of ['pointerup', 'pointercancel'] as const) window.addEventListener(end, drop, { signal });
  };
  node.addEventListener('pointerdown', begin, { capture: true });
}
