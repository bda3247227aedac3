/** Builds DOM. Strings always become text nodes, so no name from a user or a file is ever read as markup. */

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className = '',
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function button(label: string, onClick: () => void, className = ''): HTMLButtonElement {
  const made = element('button', `nbnn-button ${className}`, label);
  made.type = 'button';
  made.addEventListener('click', onClick);
  return made;
}

/** Leaves equal text alone, so that the user can select it while updates arrive. */
export function setText(target: HTMLElement, text: string): void {
  if (target.textContent !== text) target.textContent = text;
}

/** Show a text, or hide the element if there is none. */
export function showText(target: HTMLElement, text: string | null): void {
  setText(target, text ?? '');
  target.hidden = !text;
}

export function setPending(target: HTMLButtonElement, pending: boolean): void {
  target.disabled = pending;
  target.ariaBusy = String(pending);
}

/** Fill a container afresh only when `what` changes: a button rebuilt between press and release loses its click. */
export function fillWhenChanged(target: HTMLElement, what: unknown, children: () => (Node | string)[]): void {
  const key = JSON.stringify(what);
  if (filledFor.get(target) === key) return;
  filledFor.set(target, key);
  target.replaceChildren(...children());
}

const filledFor = new WeakMap<HTMLElement, string>();

export function onResize(target: Element, resized: () => void, signal: AbortSignal): void {
  const observer = new ResizeObserver(resized);
  observer.observe(target);
  signal.addEventListener('abort', () => observer.disconnect());
}
