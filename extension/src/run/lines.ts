/** Which chart each of a run's curves belongs on, and what is pinned to the charts. */

import type { Pin } from '../curves/annotations';
import { smoothLine } from '../curves/grid';
import type { Lens } from '../curves/lens';
import type { Line } from '../curves/options';
import { column, type Curves, ROW_LENGTH } from '../curves/rows';
import type { Level, RunStatus } from './messages';

/** These stay apart for colour-blind readers, and show on light and dark paper. */
const [BLUE, ORANGE, PURPLE, GREY] = ['#2680d0', '#e07b00', '#b0479b', '#848b94'];
const FARTHEST_GUESS = 3;

/** The lines of each measure, with the loss first. */
export function linesByMeasure(curves: Curves, lens: Lens, guess: Level | null): Map<string, Line[]> {
  const measures = new Map<string, Line[]>();
  for (const [name, rows] of curves) {
    const measure = name.replace(/^(val|epoch)_/, '');
    const lines = measures.get(measure) ?? [];
    if (name === 'loss') lines.unshift({ label: 'each step', colour: BLUE, look: 'raw', rows });
    else if (name.startsWith('val_')) lines.push({ label: 'validation', colour: ORANGE, look: 'dotted', rows });
    else lines.push({ label: 'training', colour: BLUE, look: 'dotted', rows });
    measures.set(measure, lines);
  }
  const losses = measures.get('loss');
  if (losses?.[0]?.look === 'raw') losses.push(...smoothLine(lens, losses[0], PURPLE));
  if (losses && guess) losses.push(levelLine(guess, losses));
  return measures;
}

/** A constant guess far above the curves would flatten them, so then only the legend has it. */
function levelLine({ label, value }: Level, losses: Line[]): Line {
  const highest = Math.max(...losses.flatMap(({ rows }) => column(rows, 2)).filter(Number.isFinite));
  const ends = losses.flatMap(({ rows }) => [rows[0] ?? 0, rows.at(-ROW_LENGTH) ?? 0]);
  const steps = value <= FARTHEST_GUESS * highest ? [Math.min(...ends), Math.max(...ends)] : [];
  const rows = Float32Array.from([...new Set(steps)].flatMap((step) => [step, value, value, value]));
  return { label, colour: GREY, look: 'level', rows, level: value };
}

/** In order of steps. */
export function pinsOf({ changes, diverged_at }: RunStatus): Pin[] {
  const pins = changes.map((mark, index): Pin => ({ ...mark, tone: 'change', sign: String(index + 1) }));
  if (diverged_at !== null) pins.push({ step: diverged_at, text: 'Diverged', tone: 'fault', sign: '!' });
  return pins.sort((a, b) => a.step - b.step);
}
