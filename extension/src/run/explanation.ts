/** Why this answer: a class activation map beside its image, or a bar for each column's share. */

import { element } from '../dom';
import type { Explained, Share } from './messages';

export function picture(png: string, description: string): HTMLImageElement {
  const made = element('img');
  made.src = `data:image/png;base64,${png}`;
  made.alt = description;
  return made;
}

export function explanation({ row, title, caption, pictures, shares }: Explained): HTMLElement[] {
  const shown = pictures.map((png, place) => picture(png, place === pictures.length - 1 ? 'Class activation map' : `Row ${row}`));
  const body = shares.length ? bars(shares) : element('div', 'nbnn-maps', ...shown);
  return [element('div', 'nbnn-title', title), element('div', 'nbnn-faint', caption), body];
}

function bars(shares: Share[]): HTMLElement {
  const low = Math.min(0, ...shares.map((each) => each.share));
  const span = Math.max(0, ...shares.map((each) => each.share)) - low || 1;
  const rows = shares.map(({ column, value, share, text }) => {
    const bar = element('div', share < 0 ? 'nbnn-against' : '');
    bar.style.marginLeft = `${(100 * (Math.min(share, 0) - low)) / span}%`;
    bar.style.width = `${(100 * Math.abs(share)) / span}%`;
    const [name, given] = [element('th', '', column), element('td', 'nbnn-faint', value)];
    [name.scope, name.title, given.title] = ['row', column, value];
    return element('tr', '', name, given, element('td', 'nbnn-share-bar', bar), element('td', '', text));
  });
  return element('table', 'nbnn-shares', ...rows);
}
