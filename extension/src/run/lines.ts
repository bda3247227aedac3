/** Which chart each of a run's curves belongs on, and what is pinned to the charts. */

import type { Pin } from '../curves/annotations';
import { smoothLine } from '../curves/grid';
import type { Lens } from '../curves/lens';
import type { Line } from '../curves/options';
import { column, type Curves } from '../curves/rows';
import type { RunStatus } from './messages';

/** These stay apart for colour-blind readers, and show on light and dark paper. */
const [BLUE, ORANGE, PURPLE] = ['#2680d0', '#e07b00', '#b0479b'];

/** The lines of each measure, with the loss first. */
export function linesByMeasure(curves: Curves, lens: Lens): Map<string, Line[]> {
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
  return measures;
}

/** The loss that a diverged run's chart reaches up to, or the blow-up would flatten all that came before. */
export function ceilingOf(curves: Curves, { diverged }: RunStatus): number {
  const rows = curves.get('loss');
  if (!diverged || !rows) return Infinity;
  const [steps, highs] = [column(rows, 0), column(rows, 2)];
  // A thinned row may reach beyond its step, so the last one before the blow-up does not count.
  const highest = Math.max(...highs.filter((_, row) => (steps[row + 1] ?? Infinity) <= diverged.safe_step));
  return highest > 0 ? 3 * highest : Infinity;
}

/** In order of steps. */
export function pinsOf({ changes, diverged }: RunStatus): Pin[] {
  const pins = changes.map((mark, index): Pin => ({ ...mark, tone: 'change', sign: String(index + 1) }));
  if (diverged) pins.push({ step: diverged.step, text: 'Diverged', tone: 'fault', sign: '!' });
  return pins.sort((a, b) => a.step - b.step);
}
