/** A chart for each measure, with a line for each run. */

import type { Pin } from '../curves/annotations';
import { smoothLine } from '../curves/grid';
import type { Lens } from '../curves/lens';
import type { Line } from '../curves/options';
import { type Curves, ROW_LENGTH } from '../curves/rows';
import type { Contender } from '../run/messages';

export function linesByTitle(curves: Curves, runs: Contender[], lens: Lens): Map<string, Line[]> {
  const charts = new Map<string, Line[]>();
  for (const [key, rows] of curves) {
    const [run, name] = [runs[Number.parseInt(key)], key.slice(key.indexOf(':') + 1)];
    if (!run) continue;
    const title = name.replace(/^val_/, 'validation ');
    const look = name === 'loss' ? 'raw' : rows.length > ROW_LENGTH ? 'smooth' : 'dotted';
    const line: Line = { label: run.name, colour: run.colour, look, rows };
    const smooth = name === 'loss' ? smoothLine(lens, line, run.colour, `${run.name}, `) : [];
    charts.set(title, [...(charts.get(title) ?? []), line, ...smooth]);
  }
  return charts;
}

export function joinPins(runs: Contender[]): Pin[] {
  const marks = runs.flatMap(({ joins, restores }) => [joins ?? [], restores ?? []].flat()).sort((a, b) => a.step - b.step);
  return marks.map((mark, index) => ({ ...mark, tone: 'change', sign: String(index + 1) }));
}
