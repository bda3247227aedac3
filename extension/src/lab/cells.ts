/** The plugin behind Insert as cell. */

import type { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { INotebookTracker, type Notebook, type NotebookPanel } from '@jupyterlab/notebook';

import { INSERT_EVENT, TAKES_CELLS } from '../offer';

/** The new cell is selected, so that Shift+Enter runs it. */
export async function insertCell(notebook: Notebook, below: number, source: string): Promise<void> {
  notebook.model?.sharedModel.insertCell(below + 1, { cell_type: 'code', source, metadata: { trusted: true } });
  notebook.deselectAll();
  notebook.activeCellIndex = below + 1;
  await notebook.scrollToItem(below + 1, 'smart');
  notebook.activate();
}

export const cellsPlugin: JupyterFrontEndPlugin<void> = {
  id: 'nbnn-lab:cells',
  description: 'Puts the code that a view offers into a new cell below that view.',
  autoStart: true,
  requires: [INotebookTracker],
  activate(_: JupyterFrontEnd, notebooks: INotebookTracker) {
    const equip = ({ content }: NotebookPanel) => {
      content.addClass(TAKES_CELLS);
      content.node.addEventListener(INSERT_EVENT, (event) => {
        const place = content.widgets.findIndex(({ node }) => node.contains(event.target as Node));
        if (place >= 0) void insertCell(content, place, (event as CustomEvent<string>).detail);
      });
    };
    notebooks.forEach(equip);
    notebooks.widgetAdded.connect((_, notebook) => equip(notebook));
  },
};
