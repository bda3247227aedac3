/** The widget of `nbnn.sweep`. */

import type { AnyWidget } from '@anywidget/types';

import { card, notice, pendingNotice } from '../card';
import { ChartGrid, lensControls } from '../curves/grid';
import { Lens } from '../curves/lens';
import { type Curves, curvesFrom } from '../curves/rows';
import { button, element, fillWhenChanged, setPending, setText, showText } from '../dom';
import { Kernel } from '../kernel';
import { otherRuns } from '../others';
import { withShortcut } from '../shortcut';
import { trialLines } from '../sweep/lines';
import type { Standings } from '../sweep/messages';
import { trialTable } from '../sweep/table';

import '../comparison/comparison.css';
import '../sweep/sweep.css';

const widget: AnyWidget<{ compared: Standings }> = () => {
  let kernel: Kernel;
  let lens: Lens;
  return {
    initialize({ model }) {
      kernel = new Kernel(withShortcut(model));
      lens = new Lens(kernel);
      const follow = () => lens.follow(JSON.stringify(model.get('compared').trials));
      model.on('change:compared', follow);
      follow();
    },
    render({ model, el, signal }) {
      const grid = new ChartGrid(lens, null, signal);
      const [title, badge] = [element('span', 'nbnn-title'), element('span', 'nbnn-state')];
      const [words, filled, table] = [element('span', 'nbnn-faint'), element('div'), element('div', 'nbnn-sheet')];
      const [progress, failure] = [element('div', 'nbnn-progress', filled), notice('error')];
      const stop = button('Stop', () => {
        setPending(stop, true);
        void kernel.ask({ kind: 'stop' });
      });
      const controls = lensControls(lens, signal, { smooths: false });
      controls.append(stop);
      badge.role = 'status';
      const bar = element('div', 'nbnn-bar', title, badge, words, controls);
      const [leader, others] = [element('div', 'nbnn-leader'), otherRuns((key) => kernel.ask({ kind: 'stop_other', key }))];
      el.append(card('sweep', bar, progress, pendingNotice(kernel, signal), failure, leader, grid.node, table, others.node));

      const draw = () => {
        const standings = model.get('compared');
        const { state, trials } = standings;
        setText(title, standings.name);
        setText(badge, state);
        setText(words, standings.progress);
        setText(leader, standings.leader);
        others.show(standings.others);
        showText(failure, standings.error);
        badge.dataset.state = progress.dataset.state = state;
        filled.style.width = `${100 * standings.share_done}%`;
        stop.hidden = state !== 'running';
        const curves = curvesFrom(standings.curves);
        const arrange = (shown: Curves) => trialLines(shown, trials);
        grid.draw({ curves, arrange, unit: { name: 'epoch', steps: 1 }, pins: [], spans: standings.spans });
        fillWhenChanged(table, [standings.columns, trials], () => [trialTable(standings)]);
      };
      model.on('change:compared', draw);
      lens.watch(draw, signal);
    },
  };
};

export default widget;
