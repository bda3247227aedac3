/** What a sweep's view is sent. nbnn/views/sweep/messages.py mirrors it, name for name. */

export interface TrialRow {
  number: number;
  state: 'queued' | 'running' | 'waiting' | 'finished' | 'dropped' | 'stopped' | 'diverged' | 'failed';
  colour: string | null;
  cells: string[];
  error: string | null;
}

export interface Standings {
  name: string;
  state: 'running' | 'finished' | 'stopped' | 'failed';
  progress: string;
  error: string | null;
  share_done: number;
  count: number;
  columns: string[];
  trials: TrialRow[];
  curves: Record<string, DataView>;
}
