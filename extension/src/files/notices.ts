/** What the panel has to tell: a preview, a transfer's progress, a question or an outcome. */

import { notice, withActions } from '../card';
import { button, element, fillWhenChanged, setText, showText } from '../dom';
import type { Fit, NameGroup } from '../file_messages';
import { count, fileSize } from '../format';
import type { FilesStore } from './store';

const VERDICTS: Record<Fit['loads'], string> = {
  all: 'fits the model.',
  part: 'fits the model in part.',
  nothing: 'does not fit the model.',
};

export function fileNotices(files: FilesStore, signal: AbortSignal): HTMLElement[] {
  const [done, question, failed] = [element('span'), element('span'), notice('error')];
  const undo = button('Undo', () => void files.undoLoad());
  const success = notice('success', withActions(done, undo));
  const agree = button('', () => void files.question?.agree());
  const asking = notice('info', withActions(question, agree, button('Cancel', () => files.dismiss())));
  files.watch(() => {
    const { outcome } = files;
    success.hidden = outcome?.kind !== 'done';
    setText(done, outcome?.kind === 'done' ? outcome.message : '');
    undo.hidden = !files.justLoaded;
    showText(failed, outcome?.kind === 'failed' ? outcome.message : null);
    asking.hidden = !files.question;
    setText(question, files.question?.text ?? '');
    setText(agree, files.question?.label ?? '');
  }, signal);
  return [transferProgress(files, signal), success, failed, asking];
}

export function fitPreview(files: FilesStore, signal: AbortSignal): HTMLElement {
  const made = element('div', 'nbnn-fit');
  files.watch(() => {
    const { fit } = files;
    made.hidden = !fit;
    made.dataset.loads = fit?.loads;
    fillWhenChanged(made, fit, () => {
      if (!fit) return [];
      const actions = fit.loads === 'part' ? [button('Load those that match', () => void files.load(true))] : [];
      const verdict = element('b', '', `${fit.path} ${VERDICTS[fit.loads]}`);
      return [withActions(verdict, ...actions), ...fit.groups.map(names)];
    });
  }, signal);
  return made;
}

function names({ label, count: total, names }: NameGroup): HTMLElement {
  const rest = total > names.length ? [`and ${count(total - names.length)} more`] : [];
  const list = element('pre', 'nbnn-code', [...names, ...rest].join('\n'));
  const made = element('details', '', element('summary', '', `${count(total)} ${label.replace('other shape', 'of another shape')}`), list);
  made.open = label !== 'matched';
  return made;
}

function transferProgress(files: FilesStore, signal: AbortSignal): HTMLElement {
  const [text, amount, bar] = [element('span'), element('span', 'nbnn-faint'), element('progress')];
  const cancel = button('Cancel', () => files.moving?.cancel());
  const stalled = element('div', 'nbnn-faint', 'Waiting: a cell is holding the kernel, or the connection is cut. It goes on by itself.');
  const made = element('div', 'nbnn-transfer', element('div', 'nbnn-row', text, bar, amount, cancel), stalled);
  files.watch(() => {
    const { moving } = files;
    made.hidden = !moving;
    if (!moving) return;
    setText(text, moving.description);
    showText(amount, moving.size ? `${fileSize(moving.bytes)} of ${fileSize(moving.size)}` : null);
    stalled.hidden = !moving.isStalled;
    bar.value = moving.bytes / Math.max(moving.size, 1);
  }, signal);
  return made;
}
