/** Shows other widgets inside a widget. */

import type { RenderProps } from '@anywidget/types';

import { element } from './dom';

/** `show` takes the references of the widgets. Those that stay are left alone. */
export function nestedViews({ host, signal }: Pick<RenderProps, 'host' | 'signal'>): {
  node: HTMLElement;
  show: (references: string[]) => void;
} {
  const node = element('div', 'nbnn-nested');
  const shown = new Map<string, AbortController>();
  const add = async (reference: string) => {
    const [el, showing] = [element('div'), new AbortController()];
    const gone = AbortSignal.any([signal, showing.signal]);
    shown.set(reference, showing);
    node.append(el);
    gone.addEventListener('abort', () => el.remove());
    const view = await host.getWidget(reference);
    if (!gone.aborted) await view.render({ el, signal: gone });
  };
  const show = (references: string[]) => {
    for (const [reference, showing] of shown) {
      if (references.includes(reference)) continue;
      showing.abort();
      shown.delete(reference);
    }
    for (const reference of references) if (!shown.has(reference)) void add(reference);
  };
  return { node, show };
}
