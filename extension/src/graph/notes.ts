/** What the view has to say: about edits and mistakes, missing input shapes, and the model's code. */

import { notice } from '../card';
import { button, element } from '../dom';
import { codeOffer } from '../offer';
import type { Note, Remedy } from './messages';
import { closeButton, section } from './parts';
import type { GraphStore } from './store';

const TONES = { edited: 'success', refused: 'error', would_discard: 'info', mistake: 'error' } as const;

/** Above the picture. */
export function shapeForm(graph: GraphStore, signal: AbortSignal): HTMLElement {
  return section(
    graph,
    signal,
    () => graph.status.shapeless,
    (names) => (names.length ? [askShapes(graph, names)] : []),
  );
}

/** Below the picture, so that the box under the pointer stays there when they come and go. */
export function notes(graph: GraphStore, signal: AbortSignal): HTMLElement[] {
  const failure = (text: string) => dismissible('error', () => graph.showFailure(null), text);
  const code = (text: string) => dismissible('success', () => graph.showCode(null), codeOffer(text).node);
  return [
    section(
      graph,
      signal,
      () => graph.failure,
      (text) => (text ? [failure(text)] : []),
    ),
    section(
      graph,
      signal,
      () => graph.status.note,
      (each) => (each ? [note(graph, each)] : []),
    ),
    section(
      graph,
      signal,
      () => graph.code,
      (text) => (text ? [code(text)] : []),
    ),
  ];
}

function dismissible(tone: 'info' | 'error' | 'success', close: (() => void) | null, ...content: (Node | string)[]) {
  const made = notice(tone, element('div', '', ...content), ...(close ? [closeButton('Dismiss', close)] : []));
  made.classList.add('nbnn-note');
  return made;
}

function note(graph: GraphStore, { tone, text, remedies }: Note): HTMLElement {
  const [heading = '', ...rest] = text.split('\n');
  const content: Node[] = [element('div', 'nbnn-title', heading)];
  // The traceback above a mistake has its details.
  if (tone !== 'mistake') content.push(element('div', '', rest.join('\n')));
  if (remedies.length) content.push(element('div', 'nbnn-label', 'Checked fixes'), ...remedies.map(remedy));
  if (tone === 'would_discard') content.push(button('Undo anyway', () => void graph.perform({ kind: 'undo_anyway' })));
  return dismissible(
    TONES[tone],
    tone === 'mistake' ? null : () => void graph.perform({ kind: 'dismiss' }),
    ...content,
  );
}

function remedy({ description, code }: Remedy): HTMLElement {
  return element('div', 'nbnn-remedy', codeOffer(code, element('span', '', description)).node);
}

function askShapes(graph: GraphStore, names: string[]): HTMLElement {
  const fields = names.map((name) =>
    Object.assign(element('input', 'nbnn-input'), {
      name,
      ariaLabel: `Shape of ${name}`,
      placeholder: '1, 3, 224, 224',
    }),
  );
  const submit = button(
    'Set shape',
    () => {
      const shapes = Object.fromEntries(fields.map(({ name, value }) => [name, value]));
      void graph.perform({ kind: 'set_shapes', shapes });
    },
    'nbnn-primary',
  );
  const labelled = fields.map((field) => element('label', 'nbnn-row', element('b', '', field.name), field));
  const row = element('div', 'nbnn-row', 'The file has no input shape. With the batch first:', ...labelled, submit);
  row.addEventListener('keydown', (event) => {
    if (event.key === 'Enter' && event.target !== submit) submit.click();
  });
  return notice('info', row);
}
