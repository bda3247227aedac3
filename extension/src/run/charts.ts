import { element, showText } from '../dom';
import { Chart } from './chart';
import { linesByMeasure } from './lines';
import type { RunStore } from './store';

/** A chart for the loss, and one for each metric. The log scale applies to the loss. */
export function charts(run: RunStore, signal: AbortSignal): HTMLElement {
  const grid = element('div', 'nbnn-charts');
  const placeholder = element('div', 'nbnn-placeholder nbnn-faint');
  const shown = new Map<string, Chart>();
  run.watch(() => {
    grid.hidden = !run.curves.size;
    const waiting = run.status.state === 'running' ? 'The curves start with the first step.' : null;
    showText(placeholder, grid.hidden ? waiting : null);
    for (const [measure, lines] of linesByMeasure(run.curves)) {
      let chart = shown.get(measure);
      if (!chart) {
        chart = new Chart(measure, signal);
        shown.set(measure, chart);
        grid.append(chart.node);
      }
      chart.draw({ lines, stepsPerEpoch: run.status.steps_per_epoch, logScale: run.logScale && measure === 'loss' });
    }
  }, signal);
  return element('div', '', placeholder, grid);
}
