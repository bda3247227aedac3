/** Small pieces that the inspector and the notes share. */

import { button, element } from '../dom';
import type { Store } from '../store';

/** An element that is filled anew only when what it shows has changed, so that typing and selecting can go on. */
export function section<T>(store: Store, signal: AbortSignal, read: () => T, fill: (value: T) => Node[]): HTMLElement {
  const made = element('div');
  let shown: string | undefined;
  store.watch(() => {
    const value = read();
    const now = JSON.stringify(value);
    if (now !== shown) made.replaceChildren(...fill(value));
    shown = now;
  }, signal);
  return made;
}

export function closeButton(label: string, close: () => void): HTMLButtonElement {
  return Object.assign(button('×', close, 'nbnn-close'), { ariaLabel: label });
}
