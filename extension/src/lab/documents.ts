/** Tabs for files that the browser never downloads. */

import { showErrorMessage } from '@jupyterlab/apputils';
import { ABCWidgetFactory, Base64ModelFactory, type DocumentRegistry, DocumentWidget } from '@jupyterlab/docregistry';
import type { Contents } from '@jupyterlab/services';
import { Widget } from '@lumino/widgets';

import { card, notice } from '../card';
import { button, element } from '../dom';
import { messageOf } from './server';

const NO_CONTENT = 'nbnn-no-content';

export class NoContentFactory extends Base64ModelFactory {
  override get name(): string {
    return NO_CONTENT;
  }

  /** With no format, JupyterLab asks for no content. */
  override get fileFormat(): Contents.FileFormat {
    return null;
  }

  override createNew(...options: Parameters<Base64ModelFactory['createNew']>): DocumentRegistry.ICodeModel {
    const model = super.createNew(...options);
    model.readOnly = true;
    // JupyterLab copies any other file into .ipynb_checkpoints as it opens it.
    return Object.defineProperty(model, 'collaborative', { value: true });
  }
}

export interface OpenFile {
  /** It follows a renaming. */
  path: () => string;
  reloadButton: () => HTMLElement;
  /** Aborts when the tab is closed or reloaded. */
  signal: AbortSignal;
}

type Show = (file: OpenFile) => Promise<HTMLElement>;

class FileTab extends Widget {
  private showing = new AbortController();

  constructor(
    private readonly context: DocumentRegistry.Context,
    private readonly build: Show,
  ) {
    super();
    this.addClass('nbnn-file-tab');
    void this.reload();
  }

  override dispose(): void {
    this.showing.abort();
    super.dispose();
  }

  private async reload(): Promise<void> {
    this.showing.abort();
    const { signal } = (this.showing = new AbortController());
    const reloadButton = () => button('Reload', () => void this.reload());
    this.node.replaceChildren(card('waiting', element('div', 'nbnn-faint', 'Reading the file…')));
    const content = await this.build({ path: () => this.context.localPath, reloadButton, signal }).catch(
      (error: unknown) => card('unreadable', notice('error', messageOf(error)), reloadButton()),
    );
    if (!signal.aborted) this.node.replaceChildren(content);
  }
}

export class FileTabFactory extends ABCWidgetFactory<DocumentWidget> {
  constructor(
    options: Pick<DocumentRegistry.IWidgetFactoryOptions, 'name' | 'fileTypes' | 'defaultFor'>,
    private readonly icon: DocumentRegistry.IFileType['icon'],
    private readonly build: Show,
  ) {
    super({ ...options, modelName: NO_CONTENT, readOnly: true });
  }

  protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget {
    // There is no content to write. Saving would fail, and then copy the whole file into a checkpoint.
    const nothing = () => Promise.resolve();
    const saveAs = () => showErrorMessage('This tab only views the file', 'Use Duplicate in the file browser.');
    Object.assign(context, { save: nothing, createCheckpoint: nothing, saveAs });
    const widget = new DocumentWidget({ context, content: new FileTab(context, this.build) });
    widget.title.icon = this.icon;
    widget.toolbar.hide();
    return widget;
  }
}
