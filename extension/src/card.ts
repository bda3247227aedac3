/** The frame and the notices that all views share. */

import { element } from './dom';
import type { Kernel } from './kernel';

import './card.css';

export function card(name: string, ...children: HTMLElement[]): HTMLElement {
  const made = element('div', `nbnn-card nbnn-${name}`, ...children);
  // The notebook would take Enter and the arrows for its own commands. It keeps those such as Ctrl+S and Shift+Enter.
  made.addEventListener('keydown', (event) => {
    const forNotebook = event.ctrlKey || event.metaKey || (event.shiftKey && event.key === 'Enter');
    if (!forNotebook) event.stopPropagation();
  });
  return made;
}

export function notice(tone: 'info' | 'error' | 'success', ...children: (Node | string)[]): HTMLElement {
  const made = element('div', `nbnn-notice nbnn-${tone}`, ...children);
  made.role = tone === 'error' ? 'alert' : 'status';
  return made;
}

/** A text with its buttons at the right. */
export function withActions(text: HTMLElement, ...actions: HTMLElement[]): HTMLElement {
  return element('div', 'nbnn-row', text, element('div', 'nbnn-actions', ...actions));
}

export function pendingNotice(kernel: Kernel, signal: AbortSignal): HTMLElement {
  const made = notice('info', 'Pending: a cell is holding the kernel. Your click acts when it ends or is interrupted.');
  kernel.watch(() => (made.hidden = !kernel.keepsUserWaiting), signal);
  return made;
}
