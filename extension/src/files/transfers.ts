/** Moves a file over the notebook's own connection. Each piece waits for the answer to the last. */

import type { FileCommand, Transfer } from '../file_messages';
import type { Kernel } from '../kernel';
import type { Outcome } from '../messages';

const BACKGROUND = { background: true };
/** The browser reads a download from its address after the click has returned. */
const ADDRESS_LIFE_MS = 60_000;
const FIRST_PATIENCE_MS = 2000;
const LONGEST_PATIENCE_MS = 30_000;
/** As long as the kernel keeps a transfer open. */
const GIVE_UP_MS = 3_600_000;

/** One transfer's way to the kernel. A cut in the connection loses messages without a word. */
export class Passage {
  bytes = 0;
  size = 0;
  /** Whether the kernel has been silent for a while. */
  isStalled = false;
  cancel!: () => void;
  private onCancel = 'was cancelled';
  private readonly cancelled: Promise<Outcome>;

  constructor(
    private readonly kernel: Kernel,
    readonly description: string,
    private readonly changed: () => void,
  ) {
    this.cancelled = new Promise((resolve) => {
      this.cancel = () => resolve({ kind: 'failed', message: `${description} ${this.onCancel}.` });
    });
  }

  /** The kernel answers in order. So if it answers a later probe but not the command, that was lost, and goes again. */
  async ask(command: FileCommand): Promise<Outcome> {
    const [answers, began] = [[this.cancelled, this.kernel.ask(command, BACKGROUND)], Date.now()];
    const probe = { wasHeard: false };
    for (let patience = FIRST_PATIENCE_MS; Date.now() - began < GIVE_UP_MS; patience = Math.min(1.5 * patience, LONGEST_PATIENCE_MS)) {
      const outcome = await Promise.race([...answers, new Promise<null>((resolve) => setTimeout(resolve, patience, null))]);
      this.isStalled = !outcome;
      this.changed();
      if (outcome) return outcome;
      if (probe.wasHeard) answers.push(this.kernel.ask(command, BACKGROUND));
      else void this.kernel.ask({ kind: 'probe' }, BACKGROUND).then(() => (probe.wasHeard = true));
      probe.wasHeard = false;
    }
    return { kind: 'failed', message: `${this.description} failed: the kernel has not answered for an hour.` };
  }

  async upload({ token, size, piece_size }: Transfer, file: File): Promise<Outcome> {
    while (this.bytes < size) {
      const data = new DataView(await file.slice(this.bytes, this.bytes + piece_size).arrayBuffer());
      const outcome = await this.ask({ kind: 'put_piece', token, offset: this.bytes, data });
      if (outcome.kind !== 'done') return outcome;
      this.bytes += data.byteLength;
    }
    // Once it has been asked for, the file appears whether or not the browser waits.
    this.onCancel = 'may still be finished: look in the folder';
    return this.ask({ kind: 'finish_upload', token });
  }

  async download({ token, name, size }: Transfer): Promise<Outcome> {
    // As blobs, which the browser may keep on disk.
    const pieces: Blob[] = [];
    while (this.bytes < size) {
      const outcome = await this.ask({ kind: 'get_piece', token, offset: this.bytes });
      if (outcome.kind !== 'piece') return outcome;
      pieces.push(new Blob([outcome.data as DataView<ArrayBuffer>]));
      this.bytes += outcome.data.byteLength;
    }
    const link = document.createElement('a');
    link.href = URL.createObjectURL(new Blob(pieces, { type: 'application/octet-stream' }));
    link.download = name;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), ADDRESS_LIFE_MS);
    return { kind: 'done', message: `Downloaded ${name}.` };
  }
}
