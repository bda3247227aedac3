/** The leading trials in colour, over the others in grey. */

import type { Line } from '../curves/options';
import { type Curves, ROW_LENGTH } from '../curves/rows';
import type { TrialRow } from './messages';

const GREY = '#9aa1aa';

export function trialLines(curves: Curves, trials: TrialRow[]): Map<string, Line[]> {
  const colours = new Map(trials.map(({ number, colour }) => [number, colour]));
  const charts = new Map<string, Line[]>();
  for (const [key, rows] of curves) {
    const number = Number.parseInt(key);
    const colour = colours.get(number);
    const title = key.slice(key.indexOf(':') + 1).replace(/^val_/, 'validation ');
    const lines = charts.get(title) ?? [];
    // Later lines are drawn on top.
    if (colour) lines.push({ label: `#${number}`, colour, look: rows.length > ROW_LENGTH ? 'smooth' : 'dotted', rows });
    else lines.unshift({ label: '', colour: GREY, look: 'raw', rows });
    charts.set(title, lines);
  }
  return charts;
}
