/** What kernels write for the server, and read from it. nbnn/mailbox_files.py mirrors it, name for name. */

import type { Reply, Request } from '../messages';

/** Of a sweep too, whose steps are the trials that have ended. */
export interface RunReport {
  kind: 'run' | 'sweep';
  key: string;
  name: string;
  state: 'queued' | 'running' | 'paused' | 'finished' | 'stopped' | 'failed';
  began: number;
  step: number;
  total_steps: number;
  seconds_left: number | null;
  /** The loss, thinned. Null stands for a value that is not finite. */
  curve: (number | null)[];
  error: string | null;
  /** Why a run that has ended is of no use, although it did not fail. */
  trouble: string | null;
  cell_id: string | null;
  /** The file to go on from. Until a resumed run has saved itself, that is the one that it came from. */
  saved_to: string | null;
  resumed_from: string | null;
  resume_code: string | null;
}

export interface KernelReport {
  kernel_id: string;
  pid: number;
  notebook: string | null;
  runs: RunReport[];
}

export interface SteerRun {
  kind: 'pause' | 'resume' | 'stop';
  key: string;
}

export interface TellView {
  kind: 'tell_view';
  view: string;
  request: Request;
}

export interface MirrorView {
  kind: 'mirror_view';
  view: string;
  ticket: string;
}

export type Order = SteerRun | TellView | MirrorView;

export interface Mirror {
  edition: number;
  /** Of the pages that have asked for it. */
  tickets: string[];
  bundle: string;
  state: Record<string, unknown>;
  /** To the latest urgent requests. */
  replies: Reply[];
}

export interface SavedStill {
  data: Record<string, string | Record<string, string | number>>;
  metadata: Record<string, Record<string, number>>;
}
