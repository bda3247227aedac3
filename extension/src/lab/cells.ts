/** The plugin behind Insert as cell, the cell of a graph's edits, and Open in a tab. */

import type { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { INotebookTracker, type Notebook, type NotebookPanel } from '@jupyterlab/notebook';

import type { Script } from '../graph/messages';
import { SCRIPT_EVENT, TAB_EVENT } from '../graph/script';
import { INSERT_EVENT, TAKES_CELLS } from '../offer';

/** The new cell is selected, so that Shift+Enter runs it. */
export async function insertCell(notebook: Notebook, below: number, source: string): Promise<void> {
  notebook.model?.sharedModel.insertCell(below + 1, { cell_type: 'code', source, metadata: { trusted: true } });
  notebook.deselectAll();
  notebook.activeCellIndex = below + 1;
  await notebook.scrollToItem(below + 1, 'smart');
  notebook.activate();
}

const EDITS = 'nbnn_edits';
const HEADING = '# Edits made in a graph. They are applied already, so this cell is only for Run All.';

/** It comes after the cells of the model's earlier edits, as it did in time, in whichever view those were made. */
function keepScript(notebook: Notebook, below: number, { id, code }: Script): void {
  const cells = notebook.model?.sharedModel;
  if (!cells) return;
  const source = `${HEADING}\n${code}`;
  const own = cells.cells.findIndex((cell) => cell.getMetadata(EDITS) === id);
  const history = id.slice(0, id.indexOf(':') + 1);
  cells.cells.forEach((cell, place) => {
    const other = cell.getMetadata(EDITS);
    if (typeof other === 'string' && other.startsWith(history)) below = Math.max(below, place);
  });
  while (cells.cells[below + 1]?.getMetadata(EDITS)) below += 1;
  if (own >= 0 && code) cells.getCell(own).setSource(source);
  else if (own >= 0) cells.deleteCell(own);
  else if (code) cells.insertCell(below + 1, { cell_type: 'code', source, metadata: { trusted: true, [EDITS]: id } });
}

export const cellsPlugin: JupyterFrontEndPlugin<void> = {
  id: 'nbnn-lab:cells',
  description: 'Puts the code that a view offers into a new cell below that view.',
  autoStart: true,
  requires: [INotebookTracker],
  activate(app: JupyterFrontEnd, notebooks: INotebookTracker) {
    const equip = ({ content }: NotebookPanel) => {
      content.addClass(TAKES_CELLS);
      const on = (name: string, act: (place: number, event: Event) => unknown) =>
        content.node.addEventListener(name, (event) => {
          const place = content.widgets.findIndex(({ node }) => node.contains(event.target as Node));
          if (place >= 0) act(place, event);
        });
      on(INSERT_EVENT, (place, event) => insertCell(content, place, (event as CustomEvent<string>).detail));
      on(SCRIPT_EVENT, (place, event) => keepScript(content, place, (event as CustomEvent<Script>).detail));
      on(TAB_EVENT, (place) => {
        content.activeCellIndex = place;
        return app.commands.execute('notebook:create-output-view');
      });
    };
    notebooks.forEach(equip);
    notebooks.widgetAdded.connect((_, notebook) => equip(notebook));
  },
};
