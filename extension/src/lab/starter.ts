/** The plugin of the launcher's entries. */

import type { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import { ILauncher } from '@jupyterlab/launcher';

import designer from './designer.json';
import { graphIcon } from './icons';
import { openNewNotebook } from './notebooks';
import starter from './starter.json';

const ENTRIES = [
  { command: 'nbnn:new-starter', name: 'Starter', caption: 'A notebook that builds, trains and saves a small model', notebook: starter },
  { command: 'nbnn:new-designer', name: 'Designer', caption: 'A notebook in which you build a model in its graph', notebook: designer },
];

export const starterPlugin: JupyterFrontEndPlugin<void> = {
  id: 'nbnn-lab:starter',
  description: 'Makes a notebook that builds, trains and saves a small model.',
  autoStart: true,
  optional: [ILauncher, ICommandPalette, IDefaultFileBrowser],
  activate(app: JupyterFrontEnd, launcher: ILauncher | null, palette: ICommandPalette | null, browser: IDefaultFileBrowser | null) {
    for (const { command, name, caption, notebook } of ENTRIES) {
      app.commands.addCommand(command, {
        label: ({ isPalette }) => (isPalette ? `New ${name} Notebook` : `nbnn ${name}`),
        caption,
        icon: ({ isPalette }) => (isPalette ? undefined : graphIcon),
        execute: ({ cwd }) => openNewNotebook(app, typeof cwd === 'string' ? cwd : (browser?.model.path ?? ''), notebook),
      });
      // The category Notebook draws only the logos of kernels.
      launcher?.add({ command, category: 'Other', rank: 0 });
      palette?.addItem({ command, category: 'nbnn', args: { isPalette: true } });
    }
  },
};
