/** The widget of a layer, a tensor or a model. */

import type { AnyWidget } from '@anywidget/types';

import { card, pendingNotice } from '../card';
import { button, element, setText } from '../dom';
import { filesPanel } from '../files/panel';
import { FilesStore } from '../files/store';
import { Viewport, ZOOM_STEP } from '../graph/viewport';
import { Kernel } from '../kernel';
import type { Drawing } from '../messages';

import '../graph/graph.css';

function stage(viewport: Viewport): HTMLElement {
  const zoomOut = button('−', () => viewport.zoom(1 / ZOOM_STEP));
  const zoomIn = button('+', () => viewport.zoom(ZOOM_STEP));
  zoomOut.ariaLabel = 'Zoom out';
  zoomIn.ariaLabel = 'Zoom in';
  const fit = button('Fit', () => viewport.fit());
  const hint = element('div', 'nbnn-hint nbnn-faint', 'Drag to pan · Ctrl + scroll to zoom');
  const buttons = element('div', 'nbnn-zoom nbnn-actions', zoomOut, zoomIn, fit);
  return element('div', 'nbnn-stage', viewport.node, hint, buttons);
}

const widget: AnyWidget<{ drawing: Drawing; has_files: boolean }> = () => {
  let files: FilesStore;
  return {
    initialize({ model }) {
      files = new FilesStore(new Kernel(model));
    },
    render({ model, el, signal }) {
      const [title, summary] = [element('span', 'nbnn-title'), element('span', 'nbnn-faint')];
      const { buttons, panel } = filesPanel(files, signal);
      const actions = element('div', 'nbnn-actions', ...(model.get('has_files') ? buttons : []));
      const viewport = new Viewport(signal);
      const bar = element('div', 'nbnn-bar', title, summary, actions);
      el.append(card('graph', bar, panel, pendingNotice(files.kernel, signal), stage(viewport)));

      const draw = () => {
        const drawing = model.get('drawing');
        setText(title, drawing.title);
        setText(summary, drawing.summary);
        viewport.show(drawing.svg);
      };
      model.on('change:drawing', draw);
      draw();
    },
  };
};

export default widget;
