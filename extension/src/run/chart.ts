/** One measure against epochs. Where a curve is thinned, a band around it reaches to its lowest and highest points. */

import uPlot from 'uplot';

import { element, onResize, setText } from '../dom';
import { measure, tick } from '../format';
import { column, type Line } from './lines';

import 'uplot/dist/uPlot.min.css';

const HEIGHT = 220;
const FEW_POINTS = 24;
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

export interface ChartData {
  lines: Line[];
  stepsPerEpoch: number;
  logScale: boolean;
}

export class Chart {
  readonly node: HTMLElement;
  private readonly legend = element('div', 'nbnn-legend');
  private readonly canvas = element('div', 'nbnn-canvas');
  private plot?: uPlot;
  private latest: HTMLElement[] = [];
  /** What `plot` was built for. uPlot's series and kind of scale are fixed at birth. */
  private build = '';

  constructor(title: string, signal: AbortSignal) {
    const heading = element('div', '', element('div', 'nbnn-title', title), this.legend);
    this.node = element('figure', 'nbnn-chart', heading, this.canvas);
    this.node.ariaLabel = title;
    onResize(this.canvas, () => this.plot?.setSize(this.size), signal);
    signal.addEventListener('abort', () => this.plot?.destroy());
  }

  draw(data: ChartData): void {
    const build = JSON.stringify([data.lines.map(({ label }) => label), data.logScale]);
    if (build !== this.build) {
      this.build = build;
      this.rebuild(data);
    }
    if (data.lines.length) this.plot?.setData(uPlot.join(data.lines.map((line) => table(line, data))));
    this.latest.forEach((figure, index) => setText(figure, measure(data.lines[index]?.rows.at(-1) ?? NaN)));
    this.node.dataset.lastStep = String(Math.max(0, ...data.lines.map(({ rows }) => column(rows, 0).at(-1) ?? 0)));
  }

  private get size(): { width: number; height: number } {
    // The width is 0 until the view is in the page.
    return { width: Math.max(this.canvas.clientWidth, 120), height: HEIGHT };
  }

  private rebuild({ lines, logScale }: ChartData): void {
    this.latest = lines.map(() => element('b'));
    this.legend.replaceChildren(...lines.map((line, index) => legendEntry(line, this.latest[index])));
    this.plot?.destroy();
    this.plot = lines.length ? new uPlot({ ...this.size, ...options(lines, logScale) }, [[]], this.canvas) : undefined;
  }
}

function powersOfTen(_: uPlot, marks: number[]): (number | null)[] {
  return marks.map((mark) => (mark.toExponential(3).startsWith('1.000') ? mark : null));
}

function legendEntry({ label, colour }: Line, latest?: HTMLElement): HTMLElement {
  const swatch = element('i');
  swatch.style.background = colour;
  return element('span', 'nbnn-faint', swatch, `${label} `, latest ?? '');
}

function options(lines: Line[], logScale: boolean): Omit<uPlot.Options, 'width' | 'height'> {
  const edge: uPlot.Series = { stroke: 'transparent', width: 0, points: { show: false } };
  const series = lines.flatMap(({ label, colour, width }, index): uPlot.Series[] => {
    const sparse = (plot: uPlot) => [...(plot.data[3 * index + 3] ?? [])].filter(Number.isFinite).length <= FEW_POINTS;
    const points = { show: label !== 'each step' && sparse, size: 5, fill: colour };
    return [edge, edge, { stroke: colour, width, points }];
  });
  return {
    legend: { show: false },
    cursor: { show: false },
    padding: [8, 12, 0, 0],
    scales: { x: { time: false, range: (_, _least, most) => [0, most] }, y: logScale ? { distr: LOGARITHMIC } : {} },
    axes: [
      { ...AXIS, size: 20, gap: 4, space: 64, label: 'epoch', labelSize: 16, labelFont: AXIS.font },
      { ...AXIS, size: 54, grid: { ...AXIS.grid, filter: logScale ? powersOfTen : (_, marks) => marks } },
    ],
    series: [{}, ...series],
    bands: lines.map(({ band }, index) => ({ series: [3 * index + 2, 3 * index + 1], fill: band })),
  };
}

/** The columns epoch, low, high and mean. What cannot be drawn becomes a gap. */
function table({ rows }: Line, { stepsPerEpoch, logScale }: ChartData): uPlot.AlignedData {
  const drawable = (value: number) => (Number.isFinite(value) && (value > 0 || !logScale) ? value : null);
  const epochs = column(rows, 0).map((step) => step / stepsPerEpoch);
  return [epochs, ...[1, 2, 3].map((index) => column(rows, index).map(drawable))];
}
