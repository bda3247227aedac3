/** The widget of `nbnn.compare`. */

import type { AnyWidget } from '@anywidget/types';

import { card } from '../card';
import { joinPins, linesByTitle } from '../comparison/lines';
import { comparisonTable } from '../comparison/table';
import { pinList } from '../curves/annotations';
import { ChartGrid, lensControls } from '../curves/grid';
import { Lens } from '../curves/lens';
import { curvesFrom } from '../curves/rows';
import { element, fillWhenChanged } from '../dom';
import { Kernel } from '../kernel';
import type { Compared } from '../run/messages';

import '../comparison/comparison.css';

const widget: AnyWidget<{ compared: Compared }> = () => {
  let lens: Lens;
  return {
    initialize({ model }) {
      lens = new Lens(new Kernel(model));
      const follow = () => lens.follow(String(model.get('compared').runs.map((run) => [run.step, run.generation])));
      model.on('change:compared', follow);
      follow();
    },
    render({ model, el, signal }) {
      const grid = new ChartGrid(lens, null, signal);
      const [notes, table] = [element('div', 'nbnn-pin-list'), element('div', 'nbnn-sheet')];
      const title = element('span', 'nbnn-title', 'Comparison');
      const bar = element('div', 'nbnn-bar', title, lensControls(lens, signal));
      el.append(card('comparison', bar, grid.node, notes, table));

      const draw = () => {
        const compared = model.get('compared');
        const { runs, differences, results, spans } = compared;
        const pins = joinPins(runs);
        const curves = curvesFrom(compared.curves);
        const unit = { name: 'step', steps: 1 } as const;
        grid.draw({ curves, arrange: (shown) => linesByTitle(shown, runs, lens), unit, pins, spans });
        fillWhenChanged(notes, pins, () => pinList(pins, unit));
        fillWhenChanged(table, [runs, differences, results], () => [comparisonTable(compared)]);
      };
      model.on('change:compared', draw);
      lens.watch(draw, signal);
    },
  };
};

export default widget;
