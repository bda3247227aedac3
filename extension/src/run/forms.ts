/** The parts of the forms that steer a run. */

import { button, element, setPending } from '../dom';
import type { RunCommand } from './messages';
import type { RunStore } from './store';

export class Forms {
  /** What each field holds until the user types into it. */
  private readonly defaults = new Map<string, () => string>();

  constructor(
    private readonly run: RunStore,
    private readonly signal: AbortSignal,
  ) {}

  value(name: string): string {
    return this.run.typed.get(name) ?? this.defaults.get(name)?.() ?? '';
  }

  field(name: string, label: string, { initial = (): string => '', hint = (): string => '' } = {}): HTMLElement {
    const input = element('input', 'nbnn-input');
    input.spellcheck = false;
    for (const store of [this.run, this.run.kernel]) store.watch(() => (input.placeholder = hint()), this.signal);
    return this.bound(name, label, input, initial);
  }

  choice(name: string, label: string, choices: [text: string, value: string][]): HTMLElement {
    const select = element('select', 'nbnn-input', ...choices.map(([text, value]) => new Option(text, value)));
    return this.bound(name, label, select, () => choices[0]?.[1] ?? '');
  }

  action(label: string, command: () => RunCommand, className = ''): HTMLButtonElement {
    const { run } = this;
    const made = button(label, () => void run.command(command()), className);
    // The second half of a double click may land on the button that has taken this one's place, as Resume takes Pause's.
    made.addEventListener('click', (event) => event.detail > 1 && event.stopImmediatePropagation(), { capture: true });
    run.kernel.watch(() => setPending(made, run.kernel.isPending(command().kind)), this.signal);
    return made;
  }

  /** Enter in any of its fields clicks its first button. */
  group(...parts: HTMLElement[]): HTMLElement {
    const made = element('div', 'nbnn-group', ...parts);
    made.addEventListener('keydown', (event) => {
      if (event.key !== 'Enter' || event.shiftKey || !(event.target instanceof HTMLInputElement)) return;
      made.querySelector<HTMLElement>('button:not([hidden])')?.click();
    });
    return made;
  }

  private bound(name: string, label: string, input: HTMLInputElement | HTMLSelectElement, initial: () => string) {
    this.defaults.set(name, initial);
    input.name = name;
    input.addEventListener('input', () => this.run.type(name, input.value));
    this.run.watch(() => {
      if (input.value !== this.value(name)) input.value = this.value(name);
    }, this.signal);
    return element('label', '', element('span', 'nbnn-faint', label), input);
  }
}
