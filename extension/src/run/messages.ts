/**
 * The messages of runs and comparisons. nbnn/views/run/messages.py mirrors it, name for name.
 * Numbers that the user enters are as typed. The kernel parses them, so that there is one set of rules.
 */

export type RunState = 'queued' | 'running' | 'paused' | 'finished' | 'stopped' | 'failed';
export type Remedy = 'retry' | 'restore_best' | 'extend' | 'report';

export interface Control {
  kind: 'pause' | 'resume' | 'stop' | 'replace_previous' | 'restore_best' | 'never_stop_early' | 'run_code' | 'sync';
}

export interface FindRetryRate {
  kind: 'find_retry_rate';
}

export interface AskReport {
  kind: 'report';
  /** Empty for the first. */
  output: string;
}

export interface Explain {
  kind: 'explain';
  row: string;
  output: string;
}

export interface StopOther {
  kind: 'stop_other';
  key: string;
}

export interface Steer {
  kind: 'set_rate' | 'add_epochs' | 'rewind';
  text: string;
}

export interface Retry {
  kind: 'retry';
  step: number;
  /** Empty for the one that a search finds. */
  learning_rate: string;
}

export interface StopEarly {
  kind: 'stop_early';
  monitor: string;
  patience: string;
}

/** A setting that is left empty stays as in the parent. */
export interface Fork {
  kind: 'fork';
  step: string;
  settings: Record<string, string>;
}

export interface Zoom {
  kind: 'zoom';
  first: number;
  last: number;
}

export type RunCommand = Control | FindRetryRate | AskReport | Explain | StopOther | Steer | Retry | StopEarly | Fork | Zoom;

/** The curves one after another, each with so many rows. */
export interface Detail {
  kind: 'detail';
  lengths: Record<string, number>;
  data: DataView;
}

export interface RunCode {
  kind: 'run_code';
  code: string;
}

export interface RetryRate {
  kind: 'retry_rate';
  rate: string;
  reason: string;
}

export interface Mistake {
  row: number;
  true: string;
  predicted: string;
  loss: string;
  /** A PNG in base64, where the input is an image. */
  image: string | null;
}

export interface Classification {
  kind: 'classification';
  caption: string;
  summary: string;
  classes: string[];
  /** A row for each true class. */
  confusion: number[][];
  worst: Mistake[];
}

export interface Regression {
  kind: 'regression';
  caption: string;
  summary: string;
  true: number[];
  predicted: number[];
  worst: Mistake[];
}

export interface Share {
  column: string;
  value: string;
  share: number;
  text: string;
}

export interface Explained {
  kind: 'explained';
  row: number;
  title: string;
  caption: string;
  /** PNGs in base64, of which the last is the map. */
  pictures: string[];
  shares: Share[];
}

export type RunOutcome = Detail | RunCode | RetryRate | Classification | Regression | Explained;

export interface OtherRun {
  key: string;
  name: string;
  state: RunState;
}

export interface Mark {
  step: number;
  text: string;
}

export interface Finding {
  kind: 'diverged' | 'blown_up' | 'no_better' | 'stalled' | 'overfitted' | 'improving' | 'settled';
  text: string;
  is_broken: boolean;
  remedy: Remedy | null;
  /** Where a retry goes back to. */
  step: number;
  epochs: number | null;
}

export interface Level {
  label: string;
  value: number;
}

/** The values that a linear chart shows until it is zoomed. */
export interface Span {
  low: number;
  high: number;
}

export interface Assessment {
  verdict: Finding | null;
  guess: Level | null;
  /** By the title of a chart. */
  spans: Record<string, Span>;
  /** Whether the loss is best drawn so. */
  log_scale: boolean;
}

/** The graph of a diverged run, and the key of the box at fault. */
export interface Fault {
  svg: string;
  key: string;
}

export interface RunStatus {
  name: string;
  state: RunState;
  compiling: boolean;
  step: number;
  total_steps: number;
  steps_per_epoch: number;
  /** Unless it is 0, the epochs are of two lengths, and the charts count steps. */
  step_shift: number;
  epochs: number;
  examples_per_second: number | null;
  seconds_left: number | null;
  device: string;
  device_reason: string;
  workers: string[];
  exchange_share: number | null;
  has_lost_workers: boolean;
  split: string | null;
  error: string | null;
  log: string;
  behind: string | null;
  others: OtherRun[];
  generation: number;
  learning_rate: string;
  /** The latest ones. */
  changes: Mark[];
  change_count: number;
  best_step: number | null;
  early_stopping: string | null;
  diverged_at: number | null;
  first_step: number;
  saved_to: string | null;
}

export interface Choices {
  monitors: string[];
  optimizers: string[];
  outputs: string[];
}

/** All that a run's view shows. A curve is float32 rows of (step, low, high, mean), since JSON has no NaN. */
export interface Snapshot {
  seq: number;
  status: RunStatus;
  assessment: Assessment;
  curves: Record<string, DataView>;
}

export interface Splice {
  name: string;
  offset: number;
}

/**
 * One buffer for each splice replaces that curve's rows from `offset` on.
 * `seq` rises by one with each snapshot or delta. After a gap, the browser asks for a snapshot with "sync".
 */
export interface Delta {
  kind: 'delta';
  seq: number;
  status: RunStatus;
  splices: Splice[];
}

export interface Contender {
  name: string;
  state: RunState;
  colour: string;
  step: number;
  generation: number;
  /** Where it continues another run, or forks from one. */
  joins: Mark | null;
  /** Where it went back to the weights of an earlier step. */
  restores: Mark | null;
}

export interface TableRow {
  label: string;
  cells: string[];
}

/** A curve's key is the place of its run, a colon, and its name. Steps count from the start of the first run. */
export interface Compared {
  runs: Contender[];
  differences: TableRow[];
  results: TableRow[];
  spans: Record<string, Span>;
  curves: Record<string, DataView>;
}
