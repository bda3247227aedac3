import type { AnyModel } from '@anywidget/types';

import type { Kernel } from '../kernel';
import type { Control, Delta, KernelMessage, RunStatus, Snapshot, StopOther } from '../messages';
import { Store } from '../store';

/** A curve is rows of (step, low, high, mean). Its last row is the latest point itself. */
export const ROW_LENGTH = 4;

export type RunModel = AnyModel<{ snapshot: Snapshot }>;

/** Follows a run: starts from the widget's snapshot, and applies the deltas that come after it. */
export class RunStore extends Store {
  status: RunStatus;
  curves = new Map<string, Float32Array>();
  logScale = false;
  /** Why the kernel refused the last click. */
  refusal: string | null = null;
  private seq = 0;
  private askedForSnapshot = false;

  constructor(
    model: RunModel,
    readonly kernel: Kernel,
  ) {
    super();
    this.status = model.get('snapshot').status;
    this.restore(model.get('snapshot'));
    model.on('change:snapshot', () => this.restore(model.get('snapshot')));
    model.on('msg:custom', (message: KernelMessage, buffers: DataView[]) => {
      if (message.kind === 'delta') this.apply(message, buffers);
    });
  }

  toggleLogScale(): void {
    this.logScale = !this.logScale;
    this.changed();
  }

  async command(command: Control | StopOther): Promise<void> {
    const outcome = await this.kernel.ask(command);
    this.refusal = outcome.kind === 'failed' ? outcome.message : null;
    this.changed();
  }

  private restore({ seq, status, curves }: Snapshot): void {
    this.seq = seq;
    this.status = status;
    this.curves = new Map(Object.entries(curves).map(([name, bytes]) => [name, floats(bytes)]));
    this.askedForSnapshot = false;
    this.changed();
  }

  private apply({ seq, status, splices }: Delta, buffers: DataView[]): void {
    if (seq <= this.seq) return;
    this.status = status;
    if (seq === this.seq + 1) {
      this.seq = seq;
      const tails = buffers.map(floats);
      splices.forEach(({ name, offset }, index) => {
        const kept = this.curves.get(name)?.subarray(0, offset * ROW_LENGTH) ?? [];
        this.curves.set(name, Float32Array.from([...kept, ...(tails[index] ?? [])]));
      });
    } else if (!this.askedForSnapshot) {
      this.askedForSnapshot = true;
      void this.kernel.ask({ kind: 'sync' }, { background: true });
    }
    this.changed();
  }
}

/** A copy, because a message's buffers need not be aligned to four bytes. */
function floats(bytes: DataView): Float32Array {
  return new Float32Array(bytes.buffer.slice(bytes.byteOffset, bytes.byteOffset + bytes.byteLength));
}
