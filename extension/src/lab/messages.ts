/** What JupyterLab and the server say to each other. nbnn/server/messages.py mirrors it, name for name. */

import type { Figure } from '../graph/messages';
import type { GraphState } from '../graph/store';
import type { Command, Outcome } from '../messages';
import type { RunReport } from './exchange';

export interface ListArrays {
  kind: 'list';
}

/** The answer covers as many arrays, from the `first`, as can be read in a moment. */
export interface Measure {
  kind: 'measure';
  version: string;
  first: number;
}

/** Like Measure. The arrays that only the other file has come last. */
export interface Compare {
  kind: 'compare';
  version: string;
  other: string;
  first: number;
}

export interface Verify {
  kind: 'verify';
  version: string;
}

export interface Picture {
  kind: 'picture';
  version: string;
  name: string;
}

/** A command of the graph widget, or none. The shapes that the user gave let the server open the file again. */
export interface Draw {
  kind: 'draw';
  viewer: string;
  shapes: Record<string, string>;
  command: Command | null;
}

export type FileQuestion = ListArrays | Measure | Compare | Verify | Picture | Draw;

export interface ArrayRow {
  name: string;
  shape: number[] | null;
  dtype: string;
  storage: string;
  size: number;
  bytes: number;
}

export interface Listed {
  kind: 'listed';
  /** Differs once the file has changed. */
  version: string;
  bytes: number;
  holds_model: boolean;
  arrays: ArrayRow[];
}

/** The range is that of the finite values. */
export interface Spread {
  low: number | null;
  high: number | null;
  nans: number;
  infinities: number;
  remark: string | null;
}

export interface Measured {
  kind: 'measured';
  spreads: Spread[];
}

/** With a remark, the arrays could not be compared. `largest` and `relative` are about finite values. */
export interface Difference {
  name: string;
  remark: string | null;
  size: number;
  changed: number;
  sign_flips: number;
  largest: number | null;
  relative: number | null;
}

export interface Differences {
  kind: 'differences';
  total: number;
  rows: Difference[];
}

export interface Verified {
  kind: 'verified';
}

export interface Pictured {
  kind: 'pictured';
  figure: Figure;
  /** A PNG in base64. */
  heat_map: string | null;
  caption: string;
  /** The value at which the heat map has its full colour. */
  limit: string;
}

export interface Drawn {
  kind: 'drawn';
  state: GraphState;
  outcome: Outcome;
  /** The cell that loads the model. */
  code: string;
}

export interface Refused {
  kind: 'refused';
  message: string;
}

/** By the kind of the question. */
export type Answers = Record<'list', Listed> &
  Record<'measure', Measured> &
  Record<'compare', Differences> &
  Record<'verify', Verified> &
  Record<'picture', Pictured> &
  Record<'draw', Drawn>;

export interface LastSave {
  step: number;
  time: number;
}

export interface ListedRun {
  mailbox: string;
  kernel_id: string;
  /** Its latest known path on the server. */
  notebook: string | null;
  kernel_lives: boolean;
  /** For a run that was cut off, if its file is still there. */
  save: LastSave | null;
  report: RunReport;
}

export interface Overview {
  runs: ListedRun[];
  /** The latest edition, by the address of the view. */
  stills: Record<string, number>;
}

export interface Dismiss {
  kind: 'dismiss';
  key: string;
}
