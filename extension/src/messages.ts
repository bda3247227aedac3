/** What the kernel and the browser say to each other. nbnn/views/messages.py mirrors it, name for name. */

import type { FileCommand, FileOutcome } from './file_messages';

export interface Control {
  kind: 'pause' | 'resume' | 'stop' | 'replace_previous' | 'sync';
}

export interface StopOther {
  kind: 'stop_other';
  key: string;
}

/** As typed. The kernel parses them, so that there is one set of rules. */
export interface FormFields {
  loss: string;
  optimizer: string;
  learning_rate: string;
  batch_size: string;
  epochs: string;
  validation_split: string;
}

export interface Start {
  kind: 'start';
  fields: FormFields;
}

export type Command = Control | StopOther | FileCommand | Start;

export interface Done {
  kind: 'done';
  message: string;
}

export interface Failed {
  kind: 'failed';
  message: string;
}

export type Outcome = Done | Failed | FileOutcome;

/**
 * Browser to kernel. It gets one reply with the same ticket, which is late while a cell holds the kernel.
 * The `data` of a command or an outcome travels beside the message, as its one buffer.
 */
export interface Request {
  kind: 'request';
  ticket: string;
  command: Command;
}

/** A slow command has been handed to a thread, so its reply is not late because of a cell. */
export interface Begun {
  kind: 'begun';
  ticket: string;
}

export interface Reply {
  kind: 'reply';
  ticket: string;
  outcome: Outcome;
}

export interface Drawing {
  title: string;
  summary: string;
  svg: string;
}

export type RunState = 'queued' | 'running' | 'paused' | 'finished' | 'stopped' | 'failed';

export interface OtherRun {
  key: string;
  name: string;
  state: RunState;
}

export interface RunStatus {
  name: string;
  state: RunState;
  compiling: boolean;
  step: number;
  total_steps: number;
  steps_per_epoch: number;
  epochs: number;
  examples_per_second: number | null;
  seconds_left: number | null;
  device: string;
  device_reason: string;
  error: string | null;
  log: string;
  behind: string | null;
  others: OtherRun[];
}

/** All that a run's view shows. A curve is float32 rows of (step, low, high, mean), since JSON has no NaN. */
export interface Snapshot {
  seq: number;
  status: RunStatus;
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

export interface FormChoices {
  title: string;
  losses: string[];
  /** Each with its default learning rate. */
  optimizers: Record<string, number>;
}

export type KernelMessage = Begun | Reply | Delta;
