import type { AnyModel } from '@anywidget/types';

import { Lens } from '../curves/lens';
import { type Curves, curvesFrom, floats, ROW_LENGTH } from '../curves/rows';
import type { Kernel } from '../kernel';
import type { KernelMessage } from '../messages';
import { Store } from '../store';
import type {
  Assessment,
  Choices,
  Classification,
  Delta,
  Explained,
  Fault,
  Finding,
  RetryRate,
  Regression,
  RunCommand,
  RunStatus,
  Snapshot,
} from './messages';

export interface RunViewState {
  snapshot: Snapshot;
  choices: Choices;
  fault: Fault | null;
  /** The widgets of its latest forks. */
  forks: string[];
  /** What its step shows, each as a PNG in base64. */
  samples: { caption: string; png: string }[];
}

export type Tab = 'Steer' | 'Rewind' | 'Examples' | 'Code';

/** Follows a run: starts from the widget's snapshot, and applies the deltas that come after it. */
export class RunStore extends Store {
  status: RunStatus;
  assessment: Assessment;
  /** The rate to try again with, after the loss has blown up. */
  retryRate: RetryRate | null = null;
  curves: Curves = new Map();
  readonly choices: Choices;
  readonly lens: Lens;
  tab: Tab | null = null;
  /** What the user has typed, by field. */
  readonly typed = new Map<string, string>();
  code = '';
  report: Classification | Regression | null = null;
  explained: Explained | null = null;
  /** What the kernel said to the last click. */
  answer: { refused: boolean; text: string } | null = null;
  private seq = 0;
  /** The ending for which a rate was asked. */
  private rateAskedFor = '';
  private askedForSnapshot = false;
  private readonly fetched = new Map<Tab, string>();

  constructor(
    model: AnyModel<RunViewState>,
    readonly kernel: Kernel,
  ) {
    super();
    this.choices = model.get('choices');
    this.lens = new Lens(kernel);
    ({ status: this.status, assessment: this.assessment } = model.get('snapshot'));
    this.restore(model.get('snapshot'));
    model.on('change:snapshot', () => this.restore(model.get('snapshot')));
    model.on('msg:custom', (message: KernelMessage, buffers: DataView[]) => {
      if (message.kind === 'delta') this.apply(message, buffers);
    });
  }

  get verdict(): Finding | null {
    return this.assessment.verdict;
  }

  get picked(): number | null {
    const step = Number.parseInt(this.typed.get('step')?.replaceAll(',', '') ?? '');
    return this.tab === 'Rewind' && step >= 0 ? step : null;
  }

  pick(step: number): void {
    this.tab = 'Rewind';
    this.type('step', String(Math.max(this.status.first_step, Math.min(step, this.status.step))));
  }

  type(field: string, text: string): void {
    this.typed.set(field, text);
    this.answer = null;
    this.renewTab(false);
    this.changed();
  }

  /** The tab of examples is about one output, by default the first. */
  get reportCommand(): RunCommand {
    return { kind: 'report', output: this.typed.get('output') ?? '' };
  }

  get explainCommand(): RunCommand {
    return { kind: 'explain', row: this.typed.get('row') ?? '', output: this.typed.get('output') ?? '' };
  }

  explain(row: number): void {
    this.type('row', String(row));
    void this.command(this.explainCommand);
  }

  tell(text: string): void {
    this.answer = { refused: false, text };
    this.changed();
  }

  toggleTab(tab: Tab): void {
    this.tab = this.tab === tab ? null : tab;
    this.answer = null;
    this.fetched.delete(tab);
    this.renewTab(false);
    this.changed();
  }

  async command(command: RunCommand, background = false): Promise<void> {
    const outcome = await this.kernel.ask(command, { background });
    if (outcome.kind === 'run_code') this.code = outcome.code;
    if (outcome.kind === 'classification' || outcome.kind === 'regression') this.report = outcome;
    // A new report may be about other weights, or another output.
    if (command.kind === 'explain' || command.kind === 'report') this.explained = outcome.kind === 'explained' ? outcome : null;
    if (outcome.kind === 'failed' && command.kind === 'run_code') this.code = '';
    if (outcome.kind === 'failed' && command.kind === 'report') this.report = null;
    const text = outcome.kind === 'done' || outcome.kind === 'failed' ? outcome.message : '';
    if (text || !background) this.answer = text ? { refused: outcome.kind === 'failed', text } : null;
    this.renewTab(true);
    this.changed();
  }

  /** An open tab follows the run whenever it comes to rest or is steered, and not at each step. */
  private renewTab(background: boolean): void {
    const { tab, status } = this;
    if (tab !== 'Code' && tab !== 'Examples') return;
    const command: RunCommand = tab === 'Code' ? { kind: 'run_code' } : this.reportCommand;
    const { state, step, generation, change_count, total_steps, early_stopping } = status;
    const course = [state === 'running' || step, generation, change_count, total_steps, early_stopping];
    const version = JSON.stringify([command, course]);
    if (this.fetched.get(tab) === version || this.kernel.isPending(command.kind)) return;
    this.fetched.set(tab, version);
    void this.command(command, background);
  }

  /** Unasked only where the rate is known to be at fault, since the search takes the device for a while. */
  private async renewRate(): Promise<void> {
    const { verdict, status } = this;
    const isDue = verdict?.remedy === 'retry' && ['diverged', 'blown_up'].includes(verdict.kind) && status.state !== 'running';
    const ending = isDue ? String([status.generation, status.step]) : '';
    if (ending === this.rateAskedFor) return;
    [this.rateAskedFor, this.retryRate] = [ending, null];
    this.typed.delete('retry');
    if (!isDue) return;
    const outcome = await this.kernel.ask({ kind: 'find_retry_rate' }, { background: true });
    if (ending !== this.rateAskedFor) return;
    if (outcome.kind === 'retry_rate') this.retryRate = outcome;
    this.changed();
  }

  private restore({ seq, status, assessment, curves }: Snapshot): void {
    this.seq = seq;
    this.assessment = assessment;
    this.lens.suggestLogScale(assessment.log_scale);
    this.curves = curvesFrom(curves);
    this.askedForSnapshot = false;
    this.follow(status);
  }

  private apply({ seq, status, splices }: Delta, buffers: DataView[]): void {
    if (seq <= this.seq) return;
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
    this.follow(status);
  }

  private follow(status: RunStatus): void {
    if (status.generation !== this.status.generation) this.lens.zoom(null);
    this.status = status;
    // The next epoch's point lies beyond the range, but the line towards it does not.
    const horizon = (this.lens.range?.[1] ?? 0) + status.steps_per_epoch + 1;
    this.lens.follow(String([status.generation, Math.min(status.step, horizon), status.state]));
    this.renewTab(true);
    void this.renewRate();
    this.changed();
  }
}
