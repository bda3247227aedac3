/** How uPlot draws lines. Where a curve is thinned, a band around it reaches to its lowest and highest points. */

import type uPlot from 'uplot';

import { tick } from '../format';
import type { Span } from '../run/messages';
import { column } from './rows';

const FEW_POINTS = 24;
const MOST_DECADES = 7;
/** uPlot finds no marks for an axis that reaches much further, so higher values run off the top. */
export const HIGHEST = 1e20;
// eslint-disable-next-line @typescript-eslint/no-unsafe-enum-assignment -- uPlot's enums exist only in its types.
const LOGARITHMIC: uPlot.Scale.Distr = 3;

/** A canvas cannot follow CSS variables, so these greys suit every theme. */
const AXIS: uPlot.Axis = {
  stroke: '#848b94',
  font: '11px system-ui, sans-serif',
  grid: { stroke: '#80808026', width: 1 },
  ticks: { show: false },
  values: (_, marks) => marks.map((mark: number | null) => (mark === null ? '' : tick(mark))),
};

export interface Line {
  /** A line without one is background, and is in neither legend nor tooltip. */
  label: string;
  /** As #rrggbb. */
  colour: string;
  /** A raw line has a point for each step, and is thin and pale. */
  look: 'raw' | 'smooth' | 'dotted' | 'level';
  rows: Float32Array;
  /** The value of a level line, which may have no rows. */
  level?: number;
}

export interface Unit {
  name: 'epoch' | 'step';
  steps: number;
}

export function strokeOf({ colour, look }: Line): string {
  return look === 'raw' ? `${colour}88` : colour;
}

export function plotOptions(
  lines: Line[],
  unit: Unit,
  logScale: boolean,
  across: uPlot.Range.Function,
  up: uPlot.Range.Function,
): Omit<uPlot.Options, 'width' | 'height'> {
  const series = lines.flatMap((line, index): uPlot.Series[] => {
    // A spike is narrower than a pixel of the band, so only its outline shows it.
    const edge: uPlot.Series = { stroke: `${line.colour}50`, width: 1, points: { show: false } };
    const sparse = (plot: uPlot) => [...(plot.data[3 * index + 3] ?? [])].filter(Number.isFinite).length <= FEW_POINTS;
    const points = { show: line.look === 'dotted' && sparse, size: 5, fill: line.colour };
    const dash = line.look === 'level' ? [5, 4] : [];
    return [edge, edge, { stroke: strokeOf(line), width: line.look === 'raw' || dash.length ? 1 : 2, dash, points }];
  });
  return {
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: true, y: false, setScale: false, dist: 4 } },
    padding: [10, 16, 0, 0],
    scales: { x: { time: false, range: across }, y: { range: up, ...(logScale && { distr: LOGARITHMIC }) } },
    axes: [
      { ...AXIS, size: 20, gap: 4, space: 64, label: unit.name, labelSize: 16, labelFont: AXIS.font },
      { ...AXIS, size: 54, ...(logScale && { splits: logMarks, filter: (_, marks) => marks }) },
    ],
    series: [{}, ...series],
    bands: lines.map(({ colour }, index) => ({ series: [3 * index + 2, 3 * index + 1], fill: `${colour}26` })),
  };
}

/** The columns x, low, high and mean. What cannot be drawn becomes a gap. */
export function table({ rows }: Line, unit: Unit, logScale: boolean, span: Span | null): uPlot.AlignedData {
  // A canvas drops a line to a point that is too far outside it.
  const ceiling = span ? span.high + 100 * (span.high - span.low) : 100 * HIGHEST;
  const drawable = (value: number) =>
    Number.isFinite(value) && (value > 0 || !logScale) ? Math.min(value, ceiling) : null;
  const [low, high] = [column(rows, 1), column(rows, 2)];
  const thinned = low.some((value, row) => value < (high[row] ?? NaN));
  const edges = [low, high].map((values) => values.map((value) => (thinned ? drawable(value) : null)));
  return [column(rows, 0).map((step) => step / unit.steps), ...edges, column(rows, 3).map(drawable)];
}

/** uPlot's own crowd a log axis that spans many powers of ten. */
function logMarks(_: uPlot, __: number, low: number, high: number): number[] {
  const [first, decades] = [Math.floor(Math.log10(low)), Math.log10(high / low)];
  const factors = decades > 2.5 ? [1] : decades > 0.8 ? [1, 2, 5] : [1, 2, 3, 4, 5, 6, 7, 8, 9];
  return Array.from({ length: Math.ceil(decades) + 2 }, (_, index) => first + index)
    .filter((power) => power % Math.max(1, Math.ceil(decades / MOST_DECADES)) === 0)
    .flatMap((power) => factors.map((factor) => Number(`${factor}e${power}`)))
    .filter((mark) => mark >= low && mark <= high);
}
