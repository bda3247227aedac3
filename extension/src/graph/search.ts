/** Finds layers by name or kind. The kernel searches, since it also knows those that are folded away. */

import { element } from '../dom';
import { count } from '../format';
import type { Found } from './messages';
import type { GraphStore } from './store';

const NOTHING: Found = { kind: 'found', matches: [], total: 0 };

export function searchBox(graph: GraphStore): { box: HTMLElement; field: HTMLInputElement } {
  const field = element('input', 'nbnn-input');
  const list = element('div', 'nbnn-matches');
  Object.assign(field, { type: 'search', placeholder: 'Find a layer', ariaLabel: 'Find a layer', spellcheck: false });
  Object.assign(list, { role: 'listbox', hidden: true });
  let found = NOTHING;
  let active = 0;
  let searching = Promise.resolve();

  const choose = (place: number) => {
    const match = found.matches[place];
    if (!match) return;
    field.closest('.nbnn-card')?.querySelector<HTMLElement>('.nbnn-viewport')?.focus({ preventScroll: true });
    void graph.reveal(match.key);
  };

  const draw = () => {
    const options = found.matches.map(({ name, caption }, place) => {
      const option = element('div', '', element('span', 'nbnn-title', name), element('span', 'nbnn-faint', caption));
      Object.assign(option, { role: 'option', ariaSelected: String(place === active) });
      // Before the field loses the focus, which hides the list.
      option.addEventListener('mousedown', (event) => {
        event.preventDefault();
        choose(place);
      });
      return option;
    });
    const more = found.total - options.length;
    const rest = more ? `and ${count(more)} more` : options.length ? '' : 'No layer matches';
    list.replaceChildren(...options, ...(rest ? [element('div', 'nbnn-faint', rest)] : []));
    options[active]?.scrollIntoView({ block: 'nearest' });
    list.hidden = !field.value.trim() || document.activeElement !== field;
  };

  const search = async () => {
    const query = field.value;
    const outcome = query.trim() ? await graph.kernel.ask({ kind: 'find', query }) : NOTHING;
    if (query !== field.value) return;
    [found, active] = [outcome.kind === 'found' ? outcome : NOTHING, 0];
    draw();
  };

  for (const event of ['input', 'focus']) {
    field.addEventListener(event, () => {
      searching = search();
    });
  }
  field.addEventListener('blur', () => (list.hidden = true));
  field.addEventListener('keydown', (event) => {
    if (event.key === 'Enter') void searching.then(() => choose(active));
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !found.matches.length) return;
    event.preventDefault();
    active = (active + step + found.matches.length) % found.matches.length;
    draw();
  });
  return { box: element('div', 'nbnn-search', field, list), field };
}
