/** The widget of a layer, a tensor, a model or a mistake. */

import type { AnyWidget } from '@anywidget/types';

import { pendingNotice } from '../card';
import { element } from '../dom';
import { filesPanel } from '../files/panel';
import { FilesStore } from '../files/store';
import { graphCard } from '../graph/card';
import { type GraphState, GraphStore } from '../graph/store';
import { Kernel } from '../kernel';

const widget: AnyWidget<GraphState> = () => {
  let files: FilesStore;
  let graph: GraphStore;
  return {
    initialize({ model }) {
      const kernel = new Kernel(model);
      files = new FilesStore(kernel);
      graph = new GraphStore(model, kernel);
      model.on('change:drawing', () => void files.renewPreview());
    },
    render({ el, signal }) {
      const { buttons, panel } = filesPanel(files, signal);
      const below = [pendingNotice(graph.kernel, signal)];
      // The view of a tensor becomes that of a model when it is built on.
      const saving = element('div', 'nbnn-actions', ...buttons);
      graph.watch(() => (saving.hidden = !graph.status.is_model), signal);
      el.append(graphCard(graph, { buttons: [saving], above: [panel], below }, signal));
    },
  };
};

export default widget;
