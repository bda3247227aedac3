import { Poll } from '@lumino/polling';

import { Store } from '../../store';
import type { RunReport, SteerRun } from '../exchange';
import type { Dismiss, ListedRun } from '../messages';
import { messageOf, type Server } from '../server';

const ACTIVE = ['queued', 'running', 'paused'];
const HURRIED_MS = 100;
const PATIENCE_MS = 5000;
const SLOWEST_MS = 30_000;

export type ShownState = RunReport['state'] | 'kernel gone';
export type Action = SteerRun['kind'] | Dismiss['kind'];

export function stateOf({ kernel_lives, report }: ListedRun): ShownState {
  return kernel_lives || !ACTIVE.includes(report.state) ? report.state : 'kernel gone';
}

export function isActive(run: ListedRun): boolean {
  return ACTIVE.includes(stateOf(run));
}

export function unitOf({ report }: ListedRun): string {
  return report.kind === 'sweep' ? 'trial' : 'step';
}

export function percentDone({ report }: ListedRun): number {
  return (100 * report.step) / Math.max(report.total_steps, 1);
}

/** The runs of all kernels, as the server last told of them. */
export class RunsStore extends Store {
  runs: ListedRun[] = [];
  stills: Record<string, number> = {};
  failure: string | null = null;
  /** Whether the server has answered yet. */
  known = false;
  /** The runs that were given an order, with their state then. */
  private readonly awaited = new Map<string, { state: ShownState; until: number }>();
  private readonly poll = new Poll({ factory: () => this.refresh(), standby: 'when-hidden' });

  constructor(private readonly server: Server) {
    super();
  }

  refreshEvery(seconds: number): void {
    this.poll.frequency = { interval: 1000 * seconds, backoff: true, max: Math.max(SLOWEST_MS, 1000 * seconds) };
  }

  isPending({ report }: ListedRun): boolean {
    return this.awaited.has(report.key);
  }

  async act(kind: Action, run: ListedRun): Promise<void> {
    const { key } = run.report;
    this.awaited.set(key, { state: stateOf(run), until: Date.now() + PATIENCE_MS });
    this.changed();
    await this.server.order(run.mailbox, { kind, key }).catch((error: unknown) => {
      this.failure = messageOf(error);
      this.awaited.delete(key);
      this.changed();
    });
    if (this.awaited.size) await this.poll.refresh();
  }

  private async refresh(): Promise<void> {
    try {
      ({ runs: this.runs, stills: this.stills } = await this.server.overview());
      [this.known, this.failure] = [true, null];
    } catch (error) {
      this.failure = messageOf(error);
      throw error;
    } finally {
      for (const [key, { state, until }] of this.awaited) {
        const unchanged = this.runs.some((run) => run.report.key === key && stateOf(run) === state);
        if (!unchanged || Date.now() > until) this.awaited.delete(key);
      }
      if (this.awaited.size) setTimeout(() => void this.poll.refresh(), HURRIED_MS);
      this.changed();
    }
  }
}
