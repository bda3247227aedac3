/** Code that a view offers, with Copy, and with Insert as cell where the JupyterLab extension is there to do it. */

import { button, element, fillWhenChanged, setText } from './dom';

export const INSERT_EVENT = 'nbnn:insert';
/** The extension gives it to each notebook in which it takes that event. */
export const TAKES_CELLS = 'nbnn-takes-cells';

const FEEDBACK_MS = 1500;
/** As nbnn/offers/code.py writes them: in the place of an operand. */
const PLACEHOLDER = /(?<=(?:^|[=,([{:])\s*)(<\w+(?:, as it was|: what .*? was)?>)/m;

export interface CodeOffer {
  node: HTMLElement;
  /** Without code, it is hidden. */
  show: (code: string) => void;
}

/** Whether it worked. A page that is served over plain HTTP has no clipboard. */
export async function copy(text: string): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}

/** `insert` is for an offer that stands outside its notebook. */
export function codeOffer(first: string, caption: Node | string = '', insert?: (code: string) => void): CodeOffer {
  const text = element('pre', 'nbnn-code');
  const blanks = element('div', 'nbnn-faint', 'No variable holds the marked parts now. Fill them in, and the code will run.');
  const copier = button('Copy', () => {
    void copy(text.textContent).then((worked) => {
      if (!worked) getSelection()?.selectAllChildren(text);
      setText(copier, worked ? 'Copied' : 'Press Ctrl+C');
      setTimeout(() => setText(copier, 'Copy'), FEEDBACK_MS);
    });
  });
  const announce = (detail: string) => node.dispatchEvent(new CustomEvent(INSERT_EVENT, { detail, bubbles: true }));
  const inserter = button('Insert as cell', () => (insert ?? announce)(text.textContent.trimEnd()), insert ? '' : 'nbnn-insert');
  const heading = element('div', 'nbnn-row', caption, element('div', 'nbnn-actions', copier, inserter));
  const node = element('div', 'nbnn-offer', heading, text, blanks);
  const show = (code: string) => {
    const pieces = code.split(PLACEHOLDER);
    fillWhenChanged(text, code, () => pieces.map((piece, place) => (place % 2 ? element('mark', '', piece) : piece)));
    [node.hidden, blanks.hidden] = [!code, pieces.length === 1];
  };
  show(first);
  return { node, show };
}
