/** The widget of a layer, a tensor, a model or a mistake. */

import type { AnyWidget } from '@anywidget/types';

import { card, pendingNotice } from '../card';
import { element, setText } from '../dom';
import { filesPanel } from '../files/panel';
import { FilesStore } from '../files/store';
import { inspector } from '../graph/inspector';
import { notes, shapeForm } from '../graph/notes';
import { searchBox } from '../graph/search';
import { stage } from '../graph/stage';
import { type GraphState, GraphStore } from '../graph/store';
import { toolbar } from '../graph/toolbar';
import { Kernel } from '../kernel';

import '../graph/graph.css';

const widget: AnyWidget<GraphState> = () => {
  let files: FilesStore;
  let graph: GraphStore;
  return {
    initialize({ model }) {
      const kernel = new Kernel(model);
      files = new FilesStore(kernel);
      graph = new GraphStore(model, kernel);
    },
    render({ el, signal }) {
      const [title, summary] = [element('span', 'nbnn-title'), element('span', 'nbnn-faint')];
      graph.watch(() => {
        setText(title, graph.drawing.title);
        setText(summary, graph.drawing.summary);
      }, signal);
      const { buttons, panel } = filesPanel(files, signal);
      const actions = element('div', 'nbnn-actions', ...(graph.status.is_model ? buttons : []));
      const search = searchBox(graph);
      el.append(
        card(
          'graph',
          element('div', 'nbnn-bar', title, summary, actions),
          panel,
          toolbar(graph, search.box, signal),
          shapeForm(graph, signal),
          element('div', 'nbnn-desk', stage(graph, search.field, signal), inspector(graph, signal)),
          pendingNotice(graph.kernel, signal),
          ...notes(graph, signal),
        ),
      );
    },
  };
};

export default widget;
