/** The Save and Load buttons, and the panel that they open. */

import { notice } from '../card';
import { button, element, setPending, setText, showText } from '../dom';
import { fileSize } from '../format';
import type { FileEntry } from '../messages';
import type { FileAction, FilesStore } from './store';

import './panel.css';

const LABELS: Record<FileAction, string> = { save: 'Save', load: 'Load' };

export function filesPanel(files: FilesStore, signal: AbortSignal): { buttons: HTMLElement[]; panel: HTMLElement } {
  const path = element('input', 'nbnn-input');
  path.ariaLabel = 'Path of the .params file';
  path.spellcheck = false;
  path.addEventListener('input', () => files.choose(path.value));
  const submit = button('', () => void files.submit(false), 'nbnn-primary');
  path.addEventListener('keydown', (event) => {
    if (event.key === 'Enter') submit.click();
  });
  const chooser = element(
    'div',
    'nbnn-chooser',
    element('div', 'nbnn-row', element('span', 'nbnn-faint', 'File on the server'), path, submit),
    nearbyList(files, signal),
  );

  const buttons = (['save', 'load'] as const).map((action) => {
    const opener = button(`${LABELS[action]}…`, () => {
      files.toggle(action);
      path.focus();
    });
    opener.title = `${LABELS[action]} the weights as a .params file`;
    files.watch(() => (opener.ariaPressed = String(files.action === action)), signal);
    return opener;
  });

  files.watch(() => {
    chooser.hidden = !files.action;
    setText(submit, files.action ? LABELS[files.action] : '');
    if (path.value !== files.path) path.value = files.path;
  }, signal);
  const { kernel } = files;
  kernel.watch(() => setPending(submit, kernel.isPending('save') || kernel.isPending('load')), signal);
  return { buttons, panel: element('div', '', chooser, ...outcomeNotices(files, signal)) };
}

function nearbyList(files: FilesStore, signal: AbortSignal): HTMLElement {
  const list = element('div', 'nbnn-nearby');
  let shown: FileEntry[] | undefined;
  files.watch(() => {
    if (shown === files.nearby) return;
    shown = files.nearby;
    list.hidden = !shown.length;
    list.replaceChildren(
      ...shown.map(({ path, size }) => {
        const choice = button(path, () => files.choose(path));
        choice.append(element('span', 'nbnn-faint', fileSize(size)));
        return choice;
      }),
    );
  }, signal);
  return list;
}

function outcomeNotices(files: FilesStore, signal: AbortSignal): HTMLElement[] {
  const [done, failed, question] = [notice('success'), notice('error'), element('span')];
  const answers = [button('Replace', () => void files.submit(true)), button('Cancel', () => files.dismiss())];
  const exists = notice('info', element('div', 'nbnn-row', question, element('div', 'nbnn-actions', ...answers)));
  files.watch(() => {
    const { outcome } = files;
    showText(done, outcome?.kind === 'done' ? outcome.message : null);
    showText(failed, outcome?.kind === 'failed' ? outcome.message : null);
    exists.hidden = outcome?.kind !== 'exists';
    if (outcome?.kind === 'exists') setText(question, `${outcome.path} already exists.`);
  }, signal);
  return [done, failed, exists];
}
