/** One folder of the server, with its files of weights. */

import { button, element, fillWhenChanged } from '../dom';
import type { FileEntry, Folder, Listing } from '../file_messages';
import { count, fileSize, moment } from '../format';
import type { FilesStore } from './store';

export function folderBrowser(files: FilesStore, signal: AbortSignal): HTMLElement {
  const [trail, list] = [element('nav', 'nbnn-trail'), element('div', 'nbnn-entries')];
  trail.ariaLabel = 'Folder on the server';
  // The second click of a double click would land on whatever the first has put in that place.
  for (const part of [trail, list]) part.addEventListener('click', (event) => event.detail > 1 && event.stopPropagation(), true);
  const picker = element('input');
  picker.type = 'file';
  picker.hidden = true;
  picker.addEventListener('change', () => {
    const file = picker.files?.[0];
    // Or choosing the same file again would be no change.
    picker.value = '';
    if (file) void files.upload(file);
  });
  const upload = button('Upload…', () => picker.click());
  const undo = button('Undo last load', () => void files.undoLoad());

  files.watch(() => {
    const { listing, action, path, moving } = files;
    upload.disabled = moving !== null;
    undo.hidden = action !== 'load' || !listing?.can_undo;
    if (!listing) return;
    fillWhenChanged(trail, listing.folder, () => steps(files, listing));
    fillWhenChanged(list, listing, () => rows(files, listing));
    for (const row of list.querySelectorAll<HTMLElement>('[data-name]')) {
      row.ariaCurrent = row.dataset.name === path ? 'true' : null;
    }
    for (const each of list.querySelectorAll<HTMLButtonElement>('.nbnn-download')) each.disabled = moving !== null;
  }, signal);
  const heading = element('div', 'nbnn-row', trail, element('div', 'nbnn-actions', undo, upload, picker));
  return element('div', 'nbnn-folder', heading, list);
}

function steps(files: FilesStore, { trail, parent }: Listing): (Node | string)[] {
  const up = button('↑', () => void files.enter(parent ?? ''));
  up.ariaLabel = up.title = 'Up one folder';
  up.disabled = parent === null;
  const links = trail.flatMap(({ name, path }) => {
    const link = button(name, () => void files.enter(path), 'nbnn-plain');
    link.title = path;
    return [link, element('span', 'nbnn-faint', '›')];
  });
  return [up, ...links.slice(0, -1)];
}

function rows(files: FilesStore, listing: Listing): HTMLElement[] {
  const folderRow = ({ name, path }: Folder) =>
    element('div', '', button(`${name}/`, () => void files.enter(path), 'nbnn-plain nbnn-entry'));
  const fileRow = ({ name, size, modified }: FileEntry) => {
    const download = button('Download', () => void files.download(name), 'nbnn-plain nbnn-download');
    download.ariaLabel = `Download ${name}`;
    const when = moment(modified);
    const facts = [element('span', 'nbnn-faint nbnn-when', when), element('span', 'nbnn-faint', fileSize(size))];
    const row = element('div', '', button(name, () => files.choose(name), 'nbnn-plain nbnn-entry'), ...facts, download);
    row.dataset.name = name;
    return row;
  };
  const remarks = [
    listing.files.length ? '' : 'No .params, .safetensors or .nbnn files here.',
    listing.omitted ? `${count(listing.omitted)} more are not listed. Type a name to reach them.` : '',
  ];
  return [
    ...listing.folders.map(folderRow),
    ...listing.files.map(fileRow),
    ...remarks.filter(Boolean).map((text) => element('p', 'nbnn-faint', text)),
  ];
}
