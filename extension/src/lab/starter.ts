/** The plugin of the launcher's entry. */

import type { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import { ILauncher } from '@jupyterlab/launcher';

import { graphIcon } from './icons';
import { openNewNotebook } from './notebooks';
import starter from './starter.json';

const command = 'nbnn:new-starter';

export const starterPlugin: JupyterFrontEndPlugin<void> = {
  id: 'nbnn-lab:starter',
  description: 'Makes a notebook that builds, trains and saves a small model.',
  autoStart: true,
  optional: [ILauncher, ICommandPalette, IDefaultFileBrowser],
  activate(app: JupyterFrontEnd, launcher: ILauncher | null, palette: ICommandPalette | null, browser: IDefaultFileBrowser | null) {
    app.commands.addCommand(command, {
      label: ({ isPalette }) => (isPalette ? 'New Starter Notebook' : 'nbnn Starter'),
      caption: 'A notebook that builds, trains and saves a small model',
      icon: ({ isPalette }) => (isPalette ? undefined : graphIcon),
      execute: ({ cwd }) => openNewNotebook(app, typeof cwd === 'string' ? cwd : (browser?.model.path ?? ''), starter),
    });
    // The category Notebook draws only the logos of kernels.
    launcher?.add({ command, category: 'Other', rank: 0 });
    palette?.addItem({ command, category: 'nbnn', args: { isPalette: true } });
  },
};
