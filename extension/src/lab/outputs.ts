/** The plugin that draws a view's output: as the widget while the kernel has it, and otherwise as the still. */

import type { JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { INotebookTracker, type NotebookPanel } from '@jupyterlab/notebook';
import type { IRenderMime } from '@jupyterlab/rendermime';
import { Panel, Widget } from '@lumino/widgets';

import { element, showText } from '../dom';
import { KernelViews } from './presence';
import { IRuns } from './runs/plugin';
import { isActive, type RunsStore } from './runs/store';
import { Server } from './server';
import { standIn } from './stand_in';

const VIEW_TYPE = 'application/vnd.nbnn.view+json';
const WIDGET_TYPE = 'application/vnd.jupyter.widget-view+json';
const STILL_TYPES = ['text/html', 'image/svg+xml', 'image/png', 'text/plain'];
/** Ahead of the widgets' own renderer. */
const RANK = -20;
const LOOK_EVERY_MS = 300;
const CAPTIONS = {
  live: null,
  unknown: 'A still picture, until the kernel is free to bring the view back.',
  gone: 'A still picture: the kernel that made this view is gone, or has closed it. Run the cell for a live one.',
};

interface Surroundings {
  notebook: NotebookPanel;
  views: KernelViews;
  runs: RunsStore;
  server: Server;
}

class ViewRenderer extends Panel implements IRenderMime.IRenderer {
  private model: IRenderMime.IMimeModel | undefined;
  private readonly caption = new Widget({ node: element('div', 'nbnn-still-caption') });
  /** What is shown, and the data that it was made from. */
  private shown: { renderer: Widget; from: unknown } | undefined;
  private standIn: { widget: Widget; life: AbortController } | undefined;
  private fetching = false;
  private readonly timer = setInterval(() => void this.refresh(), LOOK_EVERY_MS);

  constructor(private readonly around: Surroundings) {
    super();
    this.addClass('nbnn-output');
    this.addWidget(this.caption);
  }

  /** It is called again for each new still. A live widget stays as it is. */
  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    this.model = model;
    await this.refresh();
  }

  override dispose(): void {
    clearInterval(this.timer);
    this.dropStandIn();
    super.dispose();
  }

  private async refresh(): Promise<void> {
    const { model } = this;
    const { rendermime } = this.around.notebook.content;
    if (!model || this.around.notebook.isDisposed) return;
    void this.fetchNewerStill(model);
    const id = (model.data[WIDGET_TYPE] as { model_id: string } | undefined)?.model_id ?? '';
    const presence = this.around.views.presenceOf(id);
    const live = presence === 'live' && rendermime.mimeTypes.includes(WIDGET_TYPE);
    const type = live ? WIDGET_TYPE : STILL_TYPES.find((each) => each in model.data);
    if (presence === 'unknown') this.askForStandIn(model);
    else this.dropStandIn();
    const isStoodInFor = this.standIn?.widget.isHidden === false;
    showText(this.caption.node, isStoodInFor ? null : CAPTIONS[presence]);
    this.shown?.renderer.setHidden(isStoodInFor);
    if (type === undefined) return;
    const from = live ? id : model.data[type];
    if (this.shown?.from === from) return;
    const renderer = rendermime.createRenderer(type);
    this.shown?.renderer.dispose();
    this.shown = { renderer, from };
    this.insertWidget(0, renderer);
    await renderer.renderModel(model);
  }

  /** Only a kernel that has something active reads its orders. */
  private askForStandIn(model: IRenderMime.IMimeModel): void {
    const { address } = model.data[VIEW_TYPE] as { address: string | null };
    const { runs, server } = this.around;
    if (this.standIn || !address || !runs.runs.some((run) => isActive(run) && address.startsWith(run.mailbox))) return;
    const { widget, life } = (this.standIn = { widget: new Widget(), life: new AbortController() });
    widget.hide();
    this.addWidget(widget);
    standIn(server, address, widget.node, life.signal, () => {
      widget.show();
      void this.refresh();
    });
  }

  private dropStandIn(): void {
    this.standIn?.life.abort();
    this.standIn?.widget.dispose();
    this.standIn = undefined;
  }

  /** A page that was closed or reloaded has missed the kernel's updates. This puts them into the notebook. */
  private async fetchNewerStill(model: IRenderMime.IMimeModel): Promise<void> {
    const { address, edition } = model.data[VIEW_TYPE] as { address: string | null; edition: number };
    if (address === null || this.fetching || (this.around.runs.stills[address] ?? 0) <= edition) return;
    this.fetching = true;
    const still = await this.around.server.still(address).catch(() => null);
    this.fetching = false;
    if (still && model === this.model && !this.isDisposed) model.setData(still);
  }
}

export const outputsPlugin: JupyterFrontEndPlugin<void> = {
  id: 'nbnn-lab:outputs',
  description: 'Shows the still picture of a view whose widget is not live.',
  autoStart: true,
  requires: [INotebookTracker, IRuns],
  activate(app: JupyterFrontEnd, notebooks: INotebookTracker, runs: RunsStore) {
    const server = new Server(app.serviceManager.serverSettings);
    const equip = (notebook: NotebookPanel) => {
      const around = { notebook, views: new KernelViews(notebook.sessionContext), runs, server };
      const factory = { safe: false, mimeTypes: [VIEW_TYPE], createRenderer: () => new ViewRenderer(around) };
      notebook.content.rendermime.addFactory(factory, RANK);
    };
    notebooks.forEach(equip);
    notebooks.widgetAdded.connect((_, notebook) => equip(notebook));
  },
};
