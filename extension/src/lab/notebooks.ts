/** Writes new notebooks. */

import type { JupyterFrontEnd } from '@jupyterlab/application';
import { showErrorMessage } from '@jupyterlab/apputils';

import { messageOf } from './server';

export interface NotebookFile {
  cells: object[];
  metadata: object;
  nbformat: number;
  nbformat_minor: number;
}

export function notebookWith(source: string): NotebookFile {
  const cell = { cell_type: 'code', id: 'load', source, metadata: {}, outputs: [], execution_count: null };
  return { cells: [cell], metadata: {}, nbformat: 4, nbformat_minor: 5 };
}

/** It gets a new untitled file, so that none is replaced, and the default kernel, so that no dialog asks for one. */
export async function openNewNotebook(app: JupyterFrontEnd, folder: string, notebook: NotebookFile): Promise<void> {
  const { contents, kernelspecs } = app.serviceManager;
  try {
    await kernelspecs.ready;
    const spec = kernelspecs.specs?.kernelspecs[kernelspecs.specs.default];
    const metadata = spec ? { kernelspec: { name: spec.name, display_name: spec.display_name } } : {};
    const { path } = await contents.newUntitled({ path: folder, type: 'notebook' });
    await contents.save(path, { type: 'notebook', format: 'json', content: { ...notebook, metadata } });
    await app.commands.execute('docmanager:open', { path, factory: 'Notebook' });
  } catch (error) {
    await showErrorMessage('Cannot make the notebook', messageOf(error));
  }
}
