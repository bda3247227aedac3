/** What the table says of each array, or of each pair of arrays. */

import { count, fileSize, measure } from '../../format';
import type { ArrayRow, Difference, Spread } from '../messages';
import type { ArraysStore, Sorting } from './store';

const NAMES = new Intl.Collator('en', { numeric: true });

export interface Row {
  name: string;
  /** Those after the name. The last one stretches over any columns that are left. */
  cells: string[];
  /** What each of them is sorted by. */
  order: number[];
  /** The place of a cell that should catch the eye. */
  alarm?: number;
  selectable: boolean;
}

export interface Contents {
  headings: string[];
  rows: Row[];
}

/** Rows that have no value in the column come last. */
export function sorted(rows: Row[], sorting: Sorting | null): Row[] {
  if (!sorting) return rows;
  const { column, sign } = sorting;
  if (column === 0) return [...rows].sort((a, b) => sign * NAMES.compare(a.name, b.name));
  const keyOf = ({ order }: Row) => sign * (order[column - 1] ?? NaN);
  const known = rows.filter((row) => !Number.isNaN(keyOf(row))).sort((a, b) => keyOf(a) - keyOf(b));
  return [...known, ...rows.filter((row) => Number.isNaN(keyOf(row)))];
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
  if (shape === null) return { name, cells: ['holds no array'], order: [], selectable: false };
  const type = storage === 'dense' ? dtype : `${dtype}, ${storage}`;
  const cells = [shape.join(' × ') || 'scalar', type, count(size), bytes < 1000 ? `${bytes} B` : fileSize(bytes)];
  const order = [size, bytes / size, size, bytes];
  if (!spread) return { name, cells: [...cells, '…', '…', '…'], order, selectable: true };
  if (spread.remark) return { name, cells: [...cells, spread.remark], order, alarm: cells.length, selectable: false };
  const { low, high, nans, infinities } = spread;
  const ends = low === null || high === null ? ['–', '–'] : dtype.includes('float') ? apart(low, high) : [low, high].map(count);
  order.push(low ?? NaN, high ?? NaN, nans + infinities);
  cells.push(...ends, count(nans) + (infinities ? `, and ${count(infinities)} infinite` : ''));
  return { name, cells, order, alarm: nans || infinities ? cells.length - 1 : undefined, selectable: true };
}

/** With as many figures as it takes to show that they differ. */
function apart(low: number, high: number): string[] {
  let ends = [low, high].map(measure);
  for (let figures = 5; figures < 18 && low < high && Number(ends[0]?.replaceAll(',', '')) === Number(ends[1]?.replaceAll(',', '')); figures++) {
    ends = [low, high].map((end) => end.toPrecision(figures));
  }
  return ends;
}

function differenceRow(row: Difference, selectable: boolean): Row {
  const { name, remark, size, changed, sign_flips, largest, relative } = row;
  if (remark) return { name, cells: [remark], order: [], alarm: 0, selectable };
  if (!changed) return { name, cells: ['identical'], order: [0, 0, 0, 0], selectable };
  const share = (part: number) => (part ? `${count(part)} (${percent(part / size)})` : '0');
  const sizes = [largest === null ? '–' : measure(largest), relative === null ? '–' : percent(relative)];
  const order = [changed, largest ?? NaN, relative ?? NaN, sign_flips];
  return { name, cells: [share(changed), ...sizes, share(sign_flips)], order, selectable };
}

function percent(share: number): string {
  return `${(100 * share).toLocaleString('en-US', { maximumSignificantDigits: 3 })}%`;
}
