/** What is said of runs outside the sidebar: in the status bar, and in notifications. */

import { Notification } from '@jupyterlab/apputils';
import { PathExt } from '@jupyterlab/coreutils';

import { count } from '../../format';
import type { ListedRun } from '../messages';
import type { Notebooks } from './sidebar';
import { isActive, percentDone, type RunsStore, type ShownState, stateOf, unitOf } from './store';

export type Notifying = 'all' | 'failures' | 'none';

const SHOWN_MS = 8000;

export function statusText(runs: ListedRun[]): string {
  const active = runs.filter(isActive);
  const parts = active.map((run) => (stateOf(run) === 'running' ? `${Math.floor(percentDone(run))}%` : stateOf(run)));
  const subject = active.length > 1 ? `${count(active.length)} runs` : active[0]?.report.name;
  return subject === undefined ? '' : `${subject}: ${parts.join(', ')}`;
}

/** Those that had ended before the page was opened are no news. */
export function notifyOfEnds(runs: RunsStore, notebooks: Notebooks, wanted: () => Notifying, signal: AbortSignal): void {
  let before: Map<string, ShownState> | undefined;
  runs.watch(() => {
    if (!runs.known) return;
    for (const run of runs.runs) {
      const state = stateOf(run);
      if (!before || isActive(run) || before.get(run.report.key) === state) continue;
      const wentWrong = state === 'failed' || state === 'kernel gone' || Boolean(run.report.trouble);
      if (wanted() === 'none' || (wanted() === 'failures' && !wentWrong)) continue;
      const actions = notebooks.pathOf(run) ? [{ label: 'Show', callback: () => notebooks.jumpTo(run) }] : [];
      const type = wentWrong ? 'error' : state === 'finished' ? 'success' : 'info';
      Notification.emit(endOf(run, notebooks.pathOf(run)), type, { actions, autoClose: SHOWN_MS });
    }
    before = new Map(runs.runs.map((run) => [run.report.key, stateOf(run)]));
  }, signal);
}

function endOf(run: ListedRun, notebook: string | null): string {
  const { kind, name, step, error, trouble } = run.report;
  const what = stateOf(run) === 'kernel gone' ? 'lost its kernel' : stateOf(run);
  const where = `${unitOf(run)} ${count(step)}${notebook ? `, in ${PathExt.basename(notebook)}` : ''}`;
  return `${kind === 'sweep' ? 'Sweep' : 'Run'} "${name}" ${what} at ${where}. ${(error ?? trouble)?.split('\n')[0] ?? ''}`.trim();
}
