import { pinList } from '../curves/annotations';
import { ChartGrid } from '../curves/grid';
import type { Unit } from '../curves/options';
import { element, fillWhenChanged, showText } from '../dom';
import { linesByMeasure, pinsOf } from './lines';
import type { RunStore } from './store';

/** A chart for the loss and one for each metric, and below them what their pins mean. */
export function charts(run: RunStore, signal: AbortSignal): HTMLElement {
  const { lens } = run;
  const grid = new ChartGrid(lens, (step) => run.pick(step), signal);
  const [placeholder, notes] = [element('div', 'nbnn-placeholder nbnn-faint'), element('div', 'nbnn-pin-list')];
  const draw = () => {
    const { status, curves, picked } = run;
    const pins = pinsOf(status);
    const waiting = status.state === 'running' ? 'The curves start with the first step.' : null;
    showText(placeholder, curves.size ? null : waiting);
    const unit: Unit = status.step_shift ? { name: 'step', steps: 1 } : { name: 'epoch', steps: status.steps_per_epoch };
    fillWhenChanged(notes, [pins, unit], () => pinList(pins, unit));
    if (picked !== null) pins.unshift({ step: picked, tone: 'picked', sign: '', text: '' });
    const { guess, spans } = run.assessment;
    grid.draw({ curves, arrange: (shown) => linesByMeasure(shown, lens, guess), unit, pins, spans });
  };
  run.watch(draw, signal);
  lens.watch(draw, signal);
  return element('div', '', placeholder, grid.node, notes);
}
