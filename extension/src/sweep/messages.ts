/** What a sweep's view is sent. nbnn/views/sweep/messages.py mirrors it, name for name. */

import type { OtherRun, Span } from '../run/messages';

export interface TrialRow {
  number: number;
  state: 'queued' | 'running' | 'waiting' | 'finished' | 'dropped' | 'stopped' | 'skipped' | 'diverged' | 'failed';
  colour: string | null;
  cells: string[];
  error: string | null;
}

export interface Standings {
  name: string;
  state: 'running' | 'finished' | 'stopped' | 'failed';
  progress: string;
  /** The best trial, and the measure that ranks them. */
  leader: string;
  error: string | null;
  others: OtherRun[];
  spans: Record<string, Span>;
  share_done: number;
  count: number;
  columns: string[];
  trials: TrialRow[];
  curves: Record<string, DataView>;
}
