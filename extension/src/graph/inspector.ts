/** The panel of the selected box. */

import { button, element, setText, showText } from '../dom';
import { figure } from '../figure';
import type { Fact, Inspected, Setting } from './messages';
import { closeButton, section } from './parts';
import type { GraphStore, Tab } from './store';

import './inspector.css';

type Control = HTMLInputElement | HTMLSelectElement;

const TABS: Tab[] = ['Settings', 'Values'];

export function inspector(graph: GraphStore, signal: AbortSignal): HTMLElement {
  const [name, caption] = [element('div', 'nbnn-title'), element('div', 'nbnn-faint')];
  const heading = Object.assign(element('div', '', name, caption), { ariaLive: 'polite' });
  const unfold = button('Unfold', () => void graph.fold('unfold', graph.selected ?? ''));
  const refresh = button('Refresh', () => void graph.inspect(true));
  const lock = element('p', 'nbnn-lock');
  const list = <Key extends 'facts' | 'health' | 'figures' | 'remarks'>(
    key: Key,
    fill: (all: Inspected[Key]) => Node[],
  ) =>
    section(
      graph,
      signal,
      () => graph.inspected?.[key],
      (all) => (all?.length ? fill(all) : []),
    );
  const pages: Record<Tab, HTMLElement> = {
    Settings: element('div', '', lock, settingsForm(graph, signal), list('facts', factList)),
    Values: element(
      'div',
      '',
      list('health', factList),
      list('figures', (figures) => figures.map(figure)),
      list('remarks', (remarks) => remarks.map((text) => element('p', 'nbnn-faint', text))),
    ),
  };
  const tabs = TABS.map((tab) => ({ tab, opener: button(tab, () => graph.showTab(tab)) }));
  const openers = element('div', 'nbnn-segments', ...tabs.map(({ opener }) => opener));
  const header = element(
    'header',
    '',
    heading,
    closeButton('Close the inspector', () => graph.select(null)),
  );
  const tools = element('div', 'nbnn-row', openers, unfold, refresh);
  const content = element('div', '', header, tools, pages.Settings, pages.Values);
  const panel = Object.assign(element('aside', 'nbnn-inspector', content), { ariaLabel: 'Inspector' });
  graph.watch(() => {
    const { inspected } = graph;
    panel.hidden = graph.selected === null;
    panel.ariaBusy = String(inspected?.key !== graph.selected);
    setText(name, inspected?.name ?? '…');
    setText(caption, inspected?.caption ?? '');
    showText(lock, inspected?.settings.length ? graph.status.locked : null);
    openers.hidden = !inspected || inspected.health.length + inspected.figures.length + inspected.remarks.length === 0;
    const shown = openers.hidden ? 'Settings' : graph.tab;
    for (const { tab, opener } of tabs) {
      opener.ariaPressed = String(tab === shown);
      pages[tab].hidden = tab !== shown;
    }
    unfold.hidden = !inspected?.folded;
    refresh.hidden = shown !== 'Values';
    tools.hidden = openers.hidden && unfold.hidden;
  }, signal);
  return panel;
}

/** Its controls are kept while the layer stays, so that the focus survives an edit. */
function settingsForm(graph: GraphStore, signal: AbortSignal): HTMLElement {
  const controls = new Map<string, Control>();
  const layout = () => ({
    key: graph.inspected?.key ?? '',
    settings: graph.inspected?.settings.map((setting) => ({ ...setting, text: '' })) ?? [],
  });
  const rows = section(graph, signal, layout, ({ key, settings }) => {
    controls.clear();
    return settings.map((setting) => {
      const made = control(setting, (text) => void graph.configure(key, setting.name, text));
      controls.set(setting.name, made);
      return element('label', '', element('span', 'nbnn-faint', setting.name), made);
    });
  });
  const form = element('fieldset', '', rows);
  const reason = Object.assign(element('p', 'nbnn-reason'), { role: 'alert' });
  let shown: Inspected | null = null;
  graph.watch(() => {
    for (const [name, each] of controls) each.ariaInvalid = String(name === graph.rejected?.setting);
    showText(reason, graph.rejected?.reason ?? null);
    controls.get(graph.rejected?.setting ?? '')?.parentElement?.after(reason);
    form.hidden = !controls.size;
    form.disabled = graph.status.locked !== null;
    if (shown === graph.inspected) return;
    shown = graph.inspected;
    for (const { name, text } of shown?.settings ?? []) fill(controls.get(name), text);
  }, signal);
  return form;
}

function control({ name, control: kind, choices }: Setting, apply: (text: string) => void): Control {
  const made =
    kind === 'choice'
      ? element('select', 'nbnn-input', ...choices.map((choice) => new Option(choice)))
      : Object.assign(element('input', kind === 'text' ? 'nbnn-input' : ''), {
          type: kind === 'text' ? 'text' : 'checkbox',
        });
  made.ariaLabel = name;
  made.addEventListener('input', () => (made.dataset.typing = 'true'));
  made.addEventListener('change', () => {
    delete made.dataset.typing;
    apply(isSwitch(made) ? (made.checked ? 'True' : 'False') : made.value);
  });
  return made;
}

function isSwitch(control: Control): control is HTMLInputElement & { type: 'checkbox' } {
  return control.type === 'checkbox';
}

function fill(control: Control | undefined, text: string): void {
  if (!control || (control.dataset.typing && control === document.activeElement)) return;
  if (isSwitch(control)) control.checked = text === 'True';
  else control.value = text;
}

function factList(facts: Fact[]): HTMLElement[] {
  const rows = facts.flatMap(({ label, value }) => [element('span', 'nbnn-faint', label), element('span', '', value)]);
  return [element('div', 'nbnn-facts', ...rows)];
}
