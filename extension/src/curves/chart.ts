/** One measure, which can be hovered over, zoomed by dragging, and clicked. */

import uPlot from 'uplot';

import { element, onResize, setText } from '../dom';
import type { Span } from '../run/messages';
import { type Pin, pinElement, reading, swatch, tooltipLines } from './annotations';
import type { Lens, StepRange } from './lens';
import { HIGHEST, type Line, plotOptions, strokeOf, table, type Unit } from './options';
import { column, ROW_LENGTH } from './rows';

import 'uplot/dist/uPlot.min.css';

const HEIGHT = 220;
const FEWEST_STEPS = 4;
const REACH_PIXELS = 7;
const CLICK_PIXELS = 4;

export interface ChartData {
  lines: Line[];
  unit: Unit;
  logScale: boolean;
  range: StepRange;
  pins: Pin[];
  span: Span | null;
}

export class Chart {
  readonly node: HTMLElement;
  private readonly legend = element('div', 'nbnn-key');
  private readonly canvas = element('div', 'nbnn-canvas');
  private readonly pins = element('div', 'nbnn-pins');
  private readonly tooltip = element('div', 'nbnn-tooltip');
  private plot?: uPlot;
  private latest: HTMLElement[] = [];
  /** What `plot` was built for. uPlot's series and kind of scale are fixed at birth. */
  private build = '';

  constructor(
    title: string,
    private data: ChartData,
    private readonly lens: Lens,
    private readonly pick: ((step: number) => void) | null,
    signal: AbortSignal,
  ) {
    const heading = element('div', '', element('div', 'nbnn-title', title), this.legend);
    this.node = element('figure', 'nbnn-chart', heading, this.canvas);
    this.node.ariaLabel = title;
    this.tooltip.role = 'tooltip';
    onResize(this.canvas, () => this.plot?.setSize(this.size), signal);
    signal.addEventListener('abort', () => this.destroy());
  }

  draw(data: ChartData): void {
    this.data = data;
    const { lines, unit, logScale, range, pins, span } = data;
    const build = JSON.stringify([lines.map(({ label, colour, look }) => [label, colour, look]), logScale]);
    if (build !== this.build) {
      this.build = build;
      this.rebuild();
    }
    if (lines.length) this.plot?.setData(uPlot.join(lines.map((line) => table(line, unit, logScale, span))));
    this.latest.forEach((figure, index) => setText(figure, reading(lines[index]?.level ?? lines[index]?.rows.at(-1) ?? NaN)));
    const [first, last] = range;
    const visible = pins.filter(({ step }) => step >= first && step <= last);
    this.pins.replaceChildren(...visible.map((pin) => pinElement(pin, (pin.step - first) / (last - first))));
    const steps = lines.flatMap(({ rows }) => column(rows, 0));
    Object.assign(this.node.dataset, {
      firstStep: Math.min(...steps),
      lastStep: Math.max(0, ...steps),
      highest: span?.high ?? '',
      rows: (lines[0]?.rows.length ?? 0) / ROW_LENGTH,
    });
  }

  destroy(): void {
    this.plot?.destroy();
    this.plot = undefined;
    this.node.remove();
  }

  private get size(): { width: number; height: number } {
    // The width is 0 until the view is in the page.
    return { width: Math.max(this.canvas.clientWidth, 120), height: HEIGHT };
  }

  private rebuild(): void {
    const { lines, unit, logScale } = this.data;
    this.latest = lines.map(() => element('b'));
    const entries = lines.map((line, index) =>
      element('span', 'nbnn-faint', swatch(strokeOf(line)), `${line.label} `, this.latest[index] ?? ''),
    );
    this.legend.replaceChildren(...entries.filter((_, index) => lines[index]?.label));
    this.plot?.destroy();
    this.plot = undefined;
    if (!lines.length) return;
    const across: uPlot.Range.Function = () => [this.data.range[0] / unit.steps, this.data.range[1] / unit.steps];
    const up: uPlot.Range.Function = (_, least: number | null, most) => {
      const { low, high } = this.data.span ?? { low: least, high: Math.min(most, HIGHEST) };
      if (low === null) return [null, null];
      return logScale ? uPlot.rangeLog(low, high, 10, false) : uPlot.rangeNum(low, high, 0.1, true);
    };
    const options = plotOptions(lines, unit, logScale, across, up);
    const hooks = { setCursor: [(plot: uPlot) => this.hover(plot)], setSelect: [(plot: uPlot) => this.zoom(plot)] };
    this.plot = new uPlot({ ...this.size, ...options, hooks }, [[]], this.canvas);
    this.tooltip.hidden = true;
    this.plot.over.append(this.pins, this.tooltip);
    this.listen(this.plot);
  }

  private listen(plot: uPlot): void {
    let pressedAt = NaN;
    plot.over.addEventListener('mousedown', (event) => (pressedAt = event.clientX));
    plot.over.addEventListener('click', (event) => {
      if (Math.abs(event.clientX - pressedAt) >= CLICK_PIXELS) return;
      this.pick?.(this.stepAt(plot, event.clientX - plot.over.getBoundingClientRect().left));
    });
    plot.over.addEventListener('dblclick', () => this.lens.zoom(null));
  }

  private stepAt(plot: uPlot, left: number): number {
    return Math.round(plot.posToVal(left, 'x') * this.data.unit.steps);
  }

  private zoom(plot: uPlot): void {
    const { left, width } = plot.select;
    if (width < CLICK_PIXELS) return;
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    const first = this.stepAt(plot, left);
    this.lens.zoom([first, Math.max(this.stepAt(plot, left + width), first + FEWEST_STEPS)]);
  }

  private hover(plot: uPlot): void {
    const { tooltip, data } = this;
    const left = plot.cursor.left ?? -1;
    tooltip.hidden = left < 0;
    if (tooltip.hidden) return;
    const across = plot.over.clientWidth;
    const reach = (REACH_PIXELS * (data.range[1] - data.range[0])) / across;
    tooltip.replaceChildren(...tooltipLines(this.stepAt(plot, left), reach, data.lines, data.pins, data.unit));
    // On the far side from the pointer, which is on what the user wants to see.
    tooltip.classList.toggle('nbnn-low', (plot.cursor.top ?? 0) < plot.over.clientHeight / 2);
    const beside = left < across / 2 ? left + 10 : left - 10 - tooltip.offsetWidth;
    tooltip.style.left = `${Math.max(-plot.over.offsetLeft, Math.min(beside, across - tooltip.offsetWidth))}px`;
  }
}
