/** The widget of a run. */

import type { AnyWidget } from '@anywidget/types';

import { card, pendingNotice } from '../card';
import { element, onResize, setText } from '../dom';
import { filesPanel } from '../files/panel';
import { FilesStore } from '../files/store';
import { Kernel } from '../kernel';
import { nestedViews } from '../nested';
import { otherRuns } from '../others';
import { charts } from '../run/charts';
import { queueNotice, steeringButtons } from '../run/controls';
import { faultGraph } from '../run/fault';
import { figures, progressBar, smallPrint, stateBadge } from '../run/progress';
import { samples } from '../run/samples';
import { RunStore, type RunViewState } from '../run/store';
import { tabs } from '../run/tabs';
import { verdictNotice } from '../run/verdict';
import { withShortcut } from '../shortcut';

import '../run/run.css';

function log(run: RunStore, signal: AbortSignal): HTMLElement {
  const text = element('pre', 'nbnn-code');
  const made = element('details', 'nbnn-log', element('summary', 'nbnn-faint', 'Notes, and what callbacks print'), text);
  made.open = true;
  // It cannot scroll until it is in the page.
  onResize(text, () => (text.scrollTop = text.scrollHeight), signal);
  run.watch(() => {
    made.hidden = !run.status.log;
    const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 4;
    setText(text, run.status.log);
    if (atEnd) text.scrollTop = text.scrollHeight;
  }, signal);
  return made;
}

const widget: AnyWidget<RunViewState> = () => {
  let run: RunStore;
  let files: FilesStore;
  return {
    // anywidget holds messages back until this has run, so none is lost before the first view exists.
    initialize({ model }) {
      const kernel = new Kernel(withShortcut(model));
      run = new RunStore(model, kernel);
      files = new FilesStore(kernel);
    },
    render({ model, el, host, signal }) {
      const { buttons, panel } = filesPanel(files, signal);
      const actions = element('div', 'nbnn-actions', ...steeringButtons(run, signal), ...buttons);
      const title = element('span', 'nbnn-title', run.status.name);
      const nested = nestedViews({ host, signal });
      const others = otherRuns((key) => run.command({ kind: 'stop_other', key }));
      el.append(
        card(
          'run',
          element('div', 'nbnn-bar', title, stateBadge(run, signal), actions),
          progressBar(run, signal),
          panel,
          pendingNotice(run.kernel, signal),
          queueNotice(run, signal),
          verdictNotice(run, signal),
          faultGraph(model, signal),
          figures(run, signal),
          samples(model),
          charts(run, signal),
          tabs(run, signal),
          log(run, signal),
          others.node,
          smallPrint(run, signal),
        ),
        nested.node,
      );

      run.watch(() => others.show(run.status.others), signal);
      run.watch(() => files.offerBest(run.status.best_step), signal);
      model.on('change:forks', () => nested.show(model.get('forks')));
      nested.show(model.get('forks'));
    },
  };
};

export default widget;
