/** The charts of a view, and the controls that they share. */

import { button, element } from '../dom';
import { count } from '../format';
import type { Span } from '../run/messages';
import type { Pin } from './annotations';
import { Chart } from './chart';
import type { Lens, StepRange } from './lens';
import type { Line, Unit } from './options';
import { column, type Curves, smoothed } from './rows';

import './curves.css';

const SMOOTHINGS = [10, 100, 1000, 10_000];

export interface Plan {
  curves: Curves;
  /** The lines of each chart by its title, from all the curves or from a zoomed part of them. */
  arrange: (curves: Curves) => Map<string, Line[]>;
  unit: Unit;
  pins: Pin[];
  /** By title. Values beyond them run off a linear chart that is not zoomed. */
  spans: Record<string, Span>;
}

export class ChartGrid {
  readonly node = element('div', 'nbnn-charts');
  private readonly charts = new Map<string, Chart>();

  constructor(
    private readonly lens: Lens,
    private readonly pick: ((step: number) => void) | null,
    private readonly signal: AbortSignal,
  ) {}

  /** The log scale applies to the losses. */
  draw({ curves, arrange, unit, pins, spans }: Plan): void {
    const { lens } = this;
    const ends = [...curves.values()].map((rows) => column(rows, 0).at(-1) ?? 0);
    const range: StepRange = lens.range ?? [0, Math.max(1, ...ends)];
    const wanted = arrange(new Map([...curves].map(([name, rows]) => [name, lens.detail?.get(name) ?? rows])));
    for (const [title, chart] of this.charts) {
      if (wanted.has(title)) continue;
      chart.destroy();
      this.charts.delete(title);
    }
    for (const [title, lines] of wanted) {
      const logScale = title.endsWith('loss') && lens.logScale;
      const span = !logScale && !lens.range && Object.hasOwn(spans, title) ? spans[title] : null;
      const data = { lines, unit, logScale, range, pins, span: span ?? null };
      const chart = this.charts.get(title) ?? new Chart(title, data, lens, this.pick, this.signal);
      if (!this.charts.has(title)) this.node.append(chart.node);
      this.charts.set(title, chart);
      chart.draw(data);
    }
    this.node.hidden = !curves.size;
  }
}

/** The smoothed line to lay over a raw one, if the user wants one. Its label says by how much. */
export function smoothLine(lens: Lens, raw: Line, colour: string, prefix = ''): Line[] {
  if (!lens.smoothing) return [];
  const { rows, span } = smoothed(raw.rows, lens.smoothing);
  return [{ label: `${prefix}smoothed over ${count(span)} steps`, colour, look: 'smooth', rows }];
}

export function lensControls(lens: Lens, signal: AbortSignal, { smooths = true } = {}): HTMLElement {
  const reset = button('Reset zoom', () => lens.zoom(null));
  const logScale = button('Log scale', () => lens.toggleLogScale());
  logScale.title = 'Draw the loss on a logarithmic axis';
  const choices = SMOOTHINGS.map((steps) => new Option(`Smooth ${count(steps)}`, String(steps)));
  const smoothing = element('select', 'nbnn-input', new Option('No smoothing', '0'), ...choices);
  smoothing.hidden = !smooths;
  smoothing.ariaLabel = 'Smoothing';
  smoothing.title = 'Lay the mean of so many steps over the loss';
  smoothing.addEventListener('input', () => lens.smooth(Number(smoothing.value)));
  lens.watch(() => {
    reset.hidden = !lens.range;
    logScale.ariaPressed = String(lens.logScale);
    smoothing.value = String(lens.smoothing);
  }, signal);
  return element('div', 'nbnn-actions nbnn-lens', reset, smoothing, logScale);
}
