import type { ISessionContext } from '@jupyterlab/apputils';

export type Presence = 'live' | 'unknown' | 'gone';

/** Knows which widgets a notebook's kernel has. */
export class KernelViews {
  /** Those that the kernel said it had, and that this page has not connected to since. */
  private expected: Set<string> | null = null;
  private question: object | null = null;

  constructor(private readonly context: ISessionContext) {
    context.kernelChanged.connect(() => ([this.expected, this.question] = [null, null]));
    context.statusChanged.connect((_, status) => {
      if (['restarting', 'autorestarting', 'dead'].includes(status)) [this.expected, this.question] = [new Set(), {}];
    });
  }

  presenceOf(modelId: string): Presence {
    const kernel = this.context.session?.kernel;
    if (!kernel) return this.context.isReady ? 'gone' : 'unknown';
    // The widget manager opens a comm for each widget that it has restored, and a restart closes them all.
    if (kernel.hasComm(modelId)) {
      this.expected?.delete(modelId);
      return 'live';
    }
    if (!this.question) {
      const question = (this.question = {});
      // A busy kernel answers when its cell ends.
      kernel.requestCommInfo({ target_name: 'jupyter.widget' }).then(
        ({ content }) => {
          if (question === this.question) this.expected = new Set(content.status === 'ok' ? Object.keys(content.comms) : []);
        },
        () => undefined,
      );
    }
    return !this.expected || this.expected.has(modelId) ? 'unknown' : 'gone';
  }
}
