/** The widget of a run. */

import type { AnyWidget } from '@anywidget/types';

import { card, pendingNotice } from '../card';
import { element, setText } from '../dom';
import { filesPanel } from '../files/panel';
import { FilesStore } from '../files/store';
import { Kernel } from '../kernel';
import type { Snapshot } from '../messages';
import { charts } from '../run/charts';
import { errorNotices, logScaleSwitch, otherRuns, queueNotice, steeringButtons } from '../run/controls';
import { deviceReason, figures, progressBar, stateBadge } from '../run/progress';
import { RunStore } from '../run/store';

import '../run/run.css';

function log(run: RunStore, signal: AbortSignal): HTMLElement {
  const text = element('pre', 'nbnn-code');
  const made = element('details', 'nbnn-log', element('summary', 'nbnn-faint', 'Log'), text);
  made.open = true;
  run.watch(() => {
    made.hidden = !run.status.log;
    setText(text, run.status.log);
  }, signal);
  return made;
}

const widget: AnyWidget<{ snapshot: Snapshot }> = () => {
  let run: RunStore;
  let files: FilesStore;
  return {
    // anywidget holds messages back until this has run, so none is lost before the first view exists.
    initialize({ model }) {
      const kernel = new Kernel(model);
      run = new RunStore(model, kernel);
      files = new FilesStore(kernel);
    },
    render({ el, signal }) {
      const { buttons, panel } = filesPanel(files, signal);
      const actions = element('div', 'nbnn-actions', ...steeringButtons(run, signal), ...buttons);
      const title = element('span', 'nbnn-title', run.status.name);
      const scale = element('div', 'nbnn-actions', logScaleSwitch(run, signal));
      el.append(
        card(
          'run',
          element('div', 'nbnn-bar', title, stateBadge(run, signal), actions),
          progressBar(run, signal),
          panel,
          pendingNotice(run.kernel, signal),
          queueNotice(run, signal),
          ...errorNotices(run, signal),
          figures(run, signal),
          charts(run, signal),
          element('div', 'nbnn-footer nbnn-row', deviceReason(run, signal), scale),
          log(run, signal),
          otherRuns(run, signal),
        ),
      );
    },
  };
};

export default widget;
