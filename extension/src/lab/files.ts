/** The plugin that opens weight files and models. */

import { ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { WidgetTracker } from '@jupyterlab/apputils';
import { PathExt } from '@jupyterlab/coreutils';
import { IDocumentManager } from '@jupyterlab/docmanager';
import type { DocumentWidget } from '@jupyterlab/docregistry';
import { FileDialog } from '@jupyterlab/filebrowser';

import { arraysViewer } from './arrays/viewer';
import { FileTabFactory, NoContentFactory, type OpenFile } from './documents';
import { graphViewer } from './graph';
import { arraysIcon, graphIcon } from './icons';
import { notebookWith, openNewNotebook } from './notebooks';
import { Server } from './server';

const [ARRAYS, GRAPH] = ['nbnn Arrays', 'nbnn Graph'];
const WEIGHTS = { name: 'nbnn-weights', displayName: 'Weights', extensions: ['.params', '.safetensors'] };
const MODEL = { name: 'nbnn-model', displayName: 'nbnn model', extensions: ['.nbnn'] };
const IMPORTED = { name: 'nbnn-imported', displayName: 'ONNX or Keras model', extensions: ['.onnx', '.keras'] };
// By a pattern, so that other JSON files keep their viewer.
const SYMBOL = { name: 'nbnn-symbol', displayName: 'MXNet symbol', extensions: [], pattern: '-symbol\\.json$' };

export const filesPlugin: JupyterFrontEndPlugin<void> = {
  id: 'nbnn-lab:files',
  description: 'Opens weight files as tables, and models as graphs.',
  autoStart: true,
  requires: [IDocumentManager],
  optional: [ILayoutRestorer],
  activate(app: JupyterFrontEnd, manager: IDocumentManager, restorer: ILayoutRestorer | null) {
    const { docRegistry } = app;
    const server = new Server(app.serviceManager.serverSettings);
    docRegistry.addModelFactory(new NoContentFactory());
    docRegistry.addFileType({ ...WEIGHTS, icon: arraysIcon, fileFormat: 'base64' });
    docRegistry.addFileType({ ...MODEL, icon: graphIcon, fileFormat: 'base64' });
    docRegistry.addFileType({ ...IMPORTED, icon: graphIcon, fileFormat: 'base64' });
    docRegistry.addFileType({ ...SYMBOL, icon: graphIcon, mimeTypes: ['application/json'] });

    const showArrays = (file: OpenFile) =>
      arraysViewer(server, file, {
        chooseOther: () => chooseWeights(manager, PathExt.dirname(file.path())),
        showGraph: () => void app.commands.execute('docmanager:open', { path: file.path(), factory: GRAPH }),
      });
    const showGraph = (file: OpenFile) =>
      graphViewer(server, file, (code) => void openNewNotebook(app, PathExt.dirname(file.path()), notebookWith(code)));
    const [tables, graphs] = [[WEIGHTS.name, MODEL.name], [SYMBOL.name, IMPORTED.name]];
    for (const factory of [
      new FileTabFactory({ name: ARRAYS, fileTypes: tables, defaultFor: tables }, arraysIcon, showArrays),
      new FileTabFactory({ name: GRAPH, fileTypes: [...graphs, MODEL.name], defaultFor: graphs }, graphIcon, showGraph),
    ]) {
      docRegistry.addWidgetFactory(factory);
      restoreTabs(factory, restorer);
    }
  },
};

async function chooseWeights(manager: IDocumentManager, defaultPath: string): Promise<string | undefined> {
  const endings = [...WEIGHTS.extensions, ...MODEL.extensions];
  const { value } = await FileDialog.getOpenFiles({
    manager,
    defaultPath,
    title: 'Compare with',
    filter: ({ type, name }) => (type === 'directory' || endings.some((each) => name.endsWith(each)) ? {} : null),
  });
  return value?.find(({ type }) => type !== 'directory')?.path;
}

function restoreTabs(factory: FileTabFactory, restorer: ILayoutRestorer | null): void {
  const tracker = new WidgetTracker<DocumentWidget>({ namespace: factory.name.toLowerCase().replace(' ', '-') });
  factory.widgetCreated.connect((_, widget) => {
    widget.context.pathChanged.connect(() => void tracker.save(widget));
    void tracker.add(widget);
  });
  void restorer?.restore(tracker, {
    command: 'docmanager:open',
    args: ({ context }) => ({ path: context.path, factory: factory.name }),
    name: ({ context }) => context.path,
  });
}
