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
}

export interface Start {
  kind: 'start';
  fields: FormFields;
}

export type Command = RunCommand | FileCommand | GraphCommand | Start;

export interface Done {
  kind: 'done';
  message: string;
}

export interface Failed {
  kind: 'failed';
  message: string;
}

export type Outcome = Done | Failed | RunOutcome | FileOutcome | GraphOutcome;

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

export type KernelMessage = Begun | Reply | Delta;
