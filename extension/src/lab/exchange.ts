/** What kernels write for the server, and read from it. nbnn/mailbox_files.py mirrors it, name for name. */

import type { Request } from '../messages';

export interface RunReport {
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

export type Order = SteerRun | TellView;

export interface SavedStill {
  data: Record<string, string | Record<string, string | number>>;
  metadata: Record<string, Record<string, number>>;
}
