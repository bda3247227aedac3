import type { Kernel } from '../kernel';
import { Store } from '../store';
import { type Curves, floats, ROW_LENGTH } from './rows';

export type StepRange = [first: number, last: number];

/** How the user looks at a view's curves. All its charts zoom together. */
export class Lens extends Store {
  /** The steps to average over, or 0. */
  smoothing = 0;
  range: StepRange | null = null;
  /** The curves within `range`, thinned afresh. Until they arrive, the charts magnify what they have. */
  detail: Curves | null = null;
  private readonly isLog: { chosen?: boolean; suggested: boolean } = { suggested: false };
  private version = '';
  private fetched = '';

  constructor(private readonly kernel: Kernel) {
    super();
  }

  get logScale(): boolean {
    return this.isLog.chosen ?? this.isLog.suggested;
  }

  /** It holds until the user chooses. */
  suggestLogScale(suggested: boolean): void {
    this.isLog.suggested = suggested;
    this.changed();
  }

  toggleLogScale(): void {
    this.isLog.chosen = !this.logScale;
    this.changed();
  }

  smooth(steps: number): void {
    this.smoothing = steps;
    this.changed();
  }

  zoom(range: StepRange | null): void {
    this.range = range;
    if (!range) this.detail = null;
    this.fetched = '';
    this.changed();
    void this.fetch();
  }

  /** `version` differs whenever the curves within the range do. */
  follow(version: string): void {
    this.version = version;
    void this.fetch();
  }

  private async fetch(): Promise<void> {
    const { range, version } = this;
    if (!range || this.fetched === version || this.kernel.isPending('zoom')) return;
    const outcome = await this.kernel.ask({ kind: 'zoom', first: range[0], last: range[1] }, { background: true });
    if (this.range === range) {
      this.fetched = version;
      this.detail = outcome.kind === 'detail' ? split(floats(outcome.data), outcome.lengths) : null;
      this.changed();
    }
    await this.fetch();
  }
}

function split(all: Float32Array, lengths: Record<string, number>): Curves {
  let end = 0;
  return new Map(Object.entries(lengths).map(([name, rows]) => [name, all.subarray(end, (end += rows * ROW_LENGTH))]));
}
