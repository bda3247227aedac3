/** The Save and Load buttons, and the panel that they open. */

import { button, element, setPending, setText } from '../dom';
import { count } from '../format';
import { folderBrowser } from './browser';
import { fileNotices, fitPreview } from './notices';
import { type FileAction, type FilesStore, SUFFIXES } from './store';

import './panel.css';

const LABELS: Record<FileAction, string> = { save: 'Save', load: 'Load' };

export function filesPanel(files: FilesStore, signal: AbortSignal): { buttons: HTMLElement[]; panel: HTMLElement } {
  const path = element('input', 'nbnn-input');
  path.ariaLabel = 'Name of the file';
  path.spellcheck = false;
  path.addEventListener('input', () => files.type(path.value));
  const submit = button('', () => void (files.action === 'save' ? files.save() : files.load(false)), 'nbnn-primary');
  path.addEventListener('keydown', (event) => {
    if (event.key === 'Enter') submit.click();
  });
  const preview = button('Preview', () => void files.preview());
  const row = element('div', 'nbnn-row', path, ...saveChoices(files, signal), preview, submit);
  const chooser = element('div', 'nbnn-chooser', folderBrowser(files, signal), row, fitPreview(files, signal));

  const buttons = (['save', 'load'] as const).map((action) => {
    const opener = button(`${LABELS[action]}…`, () => {
      files.toggle(action);
      path.focus();
    });
    opener.title = action === 'save' ? 'Save or download the weights' : 'Load or upload weights';
    files.watch(() => (opener.ariaPressed = String(files.action === action)), signal);
    return opener;
  });

  files.watch(() => {
    chooser.hidden = !files.action;
    preview.hidden = files.action !== 'load';
    setText(submit, files.action ? LABELS[files.action] : '');
    if (path.value !== files.path) path.value = files.path;
  }, signal);
  const { kernel } = files;
  kernel.watch(() => setPending(submit, kernel.isPending('save') || kernel.isPending('load')), signal);
  return { buttons, panel: element('div', '', chooser, ...fileNotices(files, signal)) };
}

function saveChoices(files: FilesStore, signal: AbortSignal): HTMLElement[] {
  const format = element('select', 'nbnn-input', ...SUFFIXES.map((suffix) => new Option(suffix)));
  format.ariaLabel = 'Format';
  format.title = '.params and .safetensors hold the weights, and .nbnn the whole model';
  format.addEventListener('input', () => files.chooseFormat(format.value));
  const best = new Option('', 'best');
  const moment = element('select', 'nbnn-input', new Option('Latest step', 'latest'), best);
  moment.ariaLabel = 'Which weights';
  moment.addEventListener('input', () => files.chooseBest(moment.value === 'best'));
  files.watch(() => {
    format.hidden = files.action !== 'save';
    format.value = files.suffix;
    moment.hidden = format.hidden || files.bestStep === null;
    moment.value = files.best ? 'best' : 'latest';
    setText(best, `Best so far (step ${count(files.bestStep ?? 0)})`);
  }, signal);
  return [format, moment];
}
