/** The frame and the notices that all views share. */

import { element } from './dom';
import type { Kernel } from './kernel';

import './card.css';

export function card(name: string, ...children: HTMLElement[]): HTMLElement {
  const made = element('div', `nbnn-card nbnn-${name}`, ...children);
  // Otherwise the notebook takes keys such as Enter and the arrows for its own commands.
  made.dataset.lmSuppressShortcuts = 'true';
  return made;
}

export function notice(tone: 'info' | 'error' | 'success', ...children: (Node | string)[]): HTMLElement {
  const made = element('div', `nbnn-notice nbnn-${tone}`, ...children);
  made.role = tone === 'error' ? 'alert' : 'status';
  return made;
}

export function pendingNotice(kernel: Kernel, signal: AbortSignal): HTMLElement {
  const made = notice('info', 'Pending: a cell is holding the kernel. Your click acts when it ends or is interrupted.');
  kernel.watch(() => (made.hidden = !kernel.keepsUserWaiting), signal);
  return made;
}
