/** What the kernel and the browser say to each other. nbnn/views/messages.py mirrors it, name for name. */

import type { FileCommand, FileOutcome } from './file_messages';
import type { Delta, RunCommand, RunOutcome } from './run/messages';
import type { GraphCommand, GraphOutcome } from './graph/messages';

/** As typed. The kernel parses them, so that there is one set of rules. */
export interface FormFields {
  loss: string;
  optimizer: string;
  learning_rate: string;
  batch_size: string;
  epochs: string;
  validation_split: string;
  weights: 'fresh' | 'present' | 'earlier';
}

export interface Start {
  kind: 'start';
  fields: FormFields;
  /** How many tries the browser knows of. */
  after: number;
}

export interface UseFields {
  kind: 'edit_form' | 'find_rate';
  fields: FormFields;
}

export interface ChooseTry {
  kind: 'show_try' | 'use_weights';
  /** -1 stands for the weights before the tries. */
  place: number;
}

export type Command = RunCommand | FileCommand | GraphCommand | Start | UseFields | ChooseTry;

export interface Done {
  kind: 'done';
  message: string;
}

export interface Failed {
  kind: 'failed';
  message: string;
}

export interface FoundRate {
  kind: 'found_rate';
  rate: string;
  text: string;
  svg: string;
}

export type Outcome = Done | Failed | FoundRate | RunOutcome | FileOutcome | GraphOutcome;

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

export interface FormChoices {
  title: string;
  losses: string[];
  /** Each with its default learning rate. */
  optimizers: Record<string, number>;
}

/** `shown` and `held` are places among the tries, or -1. */
export interface FormStatus {
  tries: string[];
  shown: number;
  /** The one whose weights the model has. */
  held: number;
  under_way: FormFields | null;
  has_earlier: boolean;
  holds_earlier: boolean;
}

export type KernelMessage = Begun | Reply | Delta;
