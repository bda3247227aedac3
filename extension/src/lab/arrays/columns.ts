/** What the table says of each array, or of each pair of arrays. */

import { count, fileSize, measure } from '../../format';
import type { ArrayRow, Difference, Spread } from '../messages';
import type { ArraysStore } from './store';

export interface Row {
  name: string;
  /** Those after the name. The last one stretches over any columns that are left. */
  cells: string[];
  /** The place of a cell that should catch the eye. */
  alarm?: number;
  selectable: boolean;
}

export interface Contents {
  headings: string[];
  rows: Row[];
}

export function contentsOf({ comparison, listed, spreads }: ArraysStore): Contents {
  if (comparison) {
    const headings = ['Name', 'Values changed', 'Largest change', 'Relative change', 'Sign flips'];
    const own = new Set(listed.arrays.map(({ name }) => name));
    return { headings, rows: comparison.rows.map((row) => differenceRow(row, own.has(row.name))) };
  }
  const headings = ['Name', 'Shape', 'Type', 'Values', 'Size', 'Min', 'Max', 'NaN'];
  return { headings, rows: listed.arrays.map((array, place) => arrayRow(array, spreads[place])) };
}

function arrayRow({ name, shape, dtype, storage, size, bytes }: ArrayRow, spread: Spread | undefined): Row {
  if (shape === null) return { name, cells: ['holds no array'], selectable: false };
  const type = storage === 'dense' ? dtype : `${dtype}, ${storage}`;
  const cells = [shape.join(' × ') || 'scalar', type, count(size), bytes < 1000 ? `${bytes} B` : fileSize(bytes)];
  if (!spread) return { name, cells: [...cells, '…', '…', '…'], selectable: true };
  if (spread.remark) return { name, cells: [...cells, spread.remark], alarm: cells.length, selectable: false };
  const { low, high, nans, infinities } = spread;
  const ends = [low, high].map((end) => (end === null ? '–' : dtype.includes('float') ? measure(end) : count(end)));
  cells.push(...ends, count(nans) + (infinities ? `, and ${count(infinities)} infinite` : ''));
  return { name, cells, alarm: nans || infinities ? cells.length - 1 : undefined, selectable: true };
}

function differenceRow(row: Difference, selectable: boolean): Row {
  const { name, remark, size, changed, sign_flips, largest, relative } = row;
  if (remark) return { name, cells: [remark], alarm: 0, selectable };
  if (!changed) return { name, cells: ['identical'], selectable };
  const share = (part: number) => (part ? `${count(part)} (${percent(part / size)})` : '0');
  const sizes = [largest === null ? '–' : measure(largest), relative === null ? '–' : percent(relative)];
  return { name, cells: [share(changed), ...sizes, share(sign_flips)], selectable };
}

function percent(share: number): string {
  return `${(100 * share).toLocaleString('en-US', { maximumSignificantDigits: 3 })}%`;
}
