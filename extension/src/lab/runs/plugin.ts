/** The plugin of the sidebar, the status bar, the notifications, and the controls that work past a busy cell. */

import { ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { NotebookPanel } from '@jupyterlab/notebook';
import { ISettingRegistry } from '@jupyterlab/settingregistry';
import { IStatusBar } from '@jupyterlab/statusbar';
import { Token } from '@lumino/coreutils';
import { Widget } from '@lumino/widgets';

import { button, showText } from '../../dom';
import { type Offer, SHORTCUT_EVENT } from '../../shortcut';
import { insertCell } from '../cells';
import { runsIcon } from '../icons';
import type { ListedRun } from '../messages';
import { Server } from '../server';
import { type Notifying, notifyOfEnds, statusText } from './news';
import { type Notebooks, sidebar } from './sidebar';
import { RunsStore, type ShownState, stateOf } from './store';

const ID = 'nbnn-lab:runs';
const FOR_ALL_RUNS = [
  ['pause', 'Pause All Runs', ['running']],
  ['resume', 'Resume All Runs', ['paused']],
  ['stop', 'Stop All Runs', ['queued', 'running', 'paused']],
] as const;

/** As in schema/runs.json. */
interface Settings {
  notifications: Notifying;
  showInStatusBar: boolean;
  refreshSeconds: number;
}

export const IRuns = new Token<RunsStore>(ID);

export const runsPlugin: JupyterFrontEndPlugin<RunsStore> = {
  id: ID,
  description: 'Lists and steers the runs of all kernels.',
  autoStart: true,
  provides: IRuns,
  requires: [ISettingRegistry],
  optional: [IStatusBar, ICommandPalette, ILayoutRestorer],
  async activate(
    app: JupyterFrontEnd,
    registry: ISettingRegistry,
    statusBar: IStatusBar | null,
    palette: ICommandPalette | null,
    restorer: ILayoutRestorer | null,
  ) {
    const server = new Server(app.serviceManager.serverSettings);
    const [runs, notebooks, { signal }] = [new RunsStore(server), notebooksOf(app), new AbortController()];
    takeShortcuts(server);

    const panel = new Widget();
    panel.id = 'nbnn-runs';
    panel.addClass('nbnn-sidebar');
    Object.assign(panel.title, { icon: runsIcon, caption: 'Runs' });
    panel.node.append(sidebar(runs, notebooks, signal));
    app.shell.add(panel, 'left', { rank: 250 });
    restorer?.add(panel, panel.id);
    const showPanel = () => app.shell.activateById(panel.id);
    for (const command of addCommands(app, runs, showPanel)) palette?.addItem({ command, category: 'nbnn' });

    const loaded = await registry.load(ID);
    const settings = () => loaded.composite as unknown as Settings;
    const [item, label] = [new Widget(), Object.assign(button('', showPanel), { title: 'Show the runs' })];
    item.addClass('nbnn-status');
    item.node.append(label);
    statusBar?.registerStatusItem(ID, { item, align: 'left', rank: 10 });
    const drawItem = () => showText(label, settings().showInStatusBar ? statusText(runs.runs) : null);
    runs.watch(drawItem, signal);
    runs.refreshEvery(settings().refreshSeconds);
    loaded.changed.connect(() => {
      runs.refreshEvery(settings().refreshSeconds);
      drawItem();
    });
    notifyOfEnds(runs, notebooks, () => settings().notifications, signal);
    return runs;
  },
};

function takeShortcuts(server: Server): void {
  window.addEventListener(SHORTCUT_EVENT, (event) => {
    const { address, request } = (event as CustomEvent<Offer>).detail;
    const [mailbox = '', view = ''] = address.split('/');
    // If it fails, the widget's own message still arrives, and shows as pending until then.
    server.order(mailbox, { kind: 'tell_view', view, request }).catch(() => undefined);
  });
}

function addCommands({ commands }: JupyterFrontEnd, runs: RunsStore, showPanel: () => void): string[] {
  commands.addCommand('nbnn:show-runs', { label: 'Show Runs', execute: showPanel });
  const ids = FOR_ALL_RUNS.map(([kind, label, states]) => {
    const obeys = (run: ListedRun) => kind === 'stop' || run.report.kind !== 'sweep';
    const concerned = () => runs.runs.filter((run) => obeys(run) && (states as readonly ShownState[]).includes(stateOf(run)));
    commands.addCommand(`nbnn:${kind}-all`, {
      label,
      isEnabled: () => concerned().length > 0,
      // The newest come first, so no queued run starts as the one ahead of it stops.
      execute: () => Promise.all(concerned().map((run) => runs.act(kind, run))),
    });
    return `nbnn:${kind}-all`;
  });
  return ['nbnn:show-runs', ...ids];
}

function notebooksOf(app: JupyterFrontEnd): Notebooks {
  // A console's runs have a path too, but no file.
  const pathOf = ({ notebook }: ListedRun) => (notebook?.endsWith('.ipynb') ? notebook : null);
  const jump = async (run: ListedRun, code?: string) => {
    const opened: unknown = await app.commands.execute('docmanager:open', { path: pathOf(run) });
    if (!(opened instanceof NotebookPanel)) return;
    await opened.revealed;
    const { content } = opened;
    const place = content.widgets.findIndex(({ model }) => model.id === run.report.cell_id);
    if (code !== undefined) return insertCell(content, place < 0 ? content.activeCellIndex : place, code);
    if (place < 0) return;
    content.activeCellIndex = place;
    await content.scrollToItem(place, 'start');
  };
  // JupyterLab shows its own dialog for a file that is gone.
  return { pathOf, jumpTo: (run, code) => void jump(run, code).catch(() => undefined) };
}
