/** The list of runs. */

import { card, notice } from '../../card';
import { button, element, fillWhenChanged, setPending, setText, showText } from '../../dom';
import { count, duration, measure, moment } from '../../format';
import { codeOffer } from '../../offer';
import type { ListedRun } from '../messages';
import { sparkline } from './sparkline';
import { type Action, isActive, percentDone, type RunsStore, type ShownState, stateOf, unitOf } from './store';

import '../../run/run.css';
import './runs.css';

const ACTIONS: [Action, string, ShownState[]][] = [
  ['pause', 'Pause', ['running']],
  ['resume', 'Resume', ['paused']],
  ['stop', 'Stop', ['queued', 'running', 'paused']],
  ['dismiss', 'Dismiss', ['finished', 'stopped', 'failed', 'kernel gone']],
];

export interface Notebooks {
  pathOf: (run: ListedRun) => string | null;
  /** To the cell that started it. With code, to a new cell below that one. */
  jumpTo: (run: ListedRun, code?: string) => void;
}

export function sidebar(runs: RunsStore, notebooks: Notebooks, signal: AbortSignal): HTMLElement {
  const [list, failure] = [element('div'), notice('error')];
  const empty = element('p', 'nbnn-faint', 'No runs. Those that model.fit and nbnn.sweep start appear here, from every notebook.');
  let entries = new Map<string, Entry>();
  runs.watch(() => {
    const ordered = [...runs.runs.filter(isActive), ...runs.runs.filter((run) => !isActive(run))];
    entries = new Map(
      ordered.map((run) => {
        const entry = entries.get(run.report.key) ?? newEntry(run, runs, notebooks);
        entry.show(run);
        return [run.report.key, entry];
      }),
    );
    fillWhenChanged(list, [...entries.keys()], () => [...entries.values()].map(({ node }) => node));
    empty.hidden = entries.size > 0 || runs.failure !== null;
    showText(failure, runs.failure);
  }, signal);
  return card('runs', element('h2', '', 'Runs'), failure, empty, list);
}

interface Entry {
  node: HTMLElement;
  show: (run: ListedRun) => void;
}

function newEntry(run: ListedRun, runs: RunsStore, notebooks: Notebooks): Entry {
  const [name, badge] = [element('span', 'nbnn-title'), element('span', 'nbnn-state')];
  const [steps, loss] = [element('span'), element('span')];
  const [filled, curve, remark] = [element('div'), sparkline(), element('div', 'nbnn-faint nbnn-reason')];
  const bar = Object.assign(element('div', 'nbnn-progress', filled), { role: 'progressbar' });
  const link = button('', () => notebooks.jumpTo(run), 'nbnn-link');
  const offer = codeOffer('', '', (code) => notebooks.jumpTo(run, code));
  const buttons = ACTIONS.map(([kind, label, states]) => ({ kind, states, made: button(label, () => void runs.act(kind, run)) }));
  const node = element(
    'section',
    'nbnn-listed-run',
    element('div', 'nbnn-row', name, badge),
    link,
    curve.node,
    bar,
    element('div', 'nbnn-row nbnn-faint', steps, loss),
    remark,
    offer.node,
    element('div', 'nbnn-actions', ...buttons.map(({ made }) => made)),
  );
  const show = (latest: ListedRun) => {
    const [{ report }, state] = [(run = latest), stateOf(latest)];
    const last = report.curve.at(-1);
    Object.assign(node.dataset, { state, broken: Boolean(report.trouble), kind: report.kind });
    setText(name, (node.ariaLabel = report.name));
    setText(badge, state);
    showText(link, notebooks.pathOf(run));
    // The last value is one step's. Behind the means, its noise would look like a cliff.
    curve.draw(report.curve.slice(0, -1));
    filled.style.width = `${(bar.ariaValueNow = percentDone(run).toFixed(1))}%`;
    setText(steps, `${unitOf(run)} ${count(report.step)} / ${count(report.total_steps)}`);
    showText(loss, last === undefined ? null : `loss ${measure(last ?? NaN)}`);
    showText(remark, remarkOn(run));
    offer.show((run.save && report.resume_code) ?? '');
    for (const { kind, states, made } of buttons) {
      made.hidden = !states.includes(state) || (kind === 'pause' && report.kind === 'sweep');
      setPending(made, runs.isPending(run));
    }
  };
  return { node, show };
}

function remarkOn(run: ListedRun): string | null {
  const { saved_to, error, trouble, seconds_left } = run.report;
  if (stateOf(run) === 'kernel gone') {
    if (!run.save) return `${saved_to ? 'Its last save is gone' : 'It had not saved itself'}, so it cannot be resumed.`;
    const when = moment(run.save.time);
    return `Saved at step ${count(run.save.step)}, ${when}. To go on from there, run the cells above its own, and then this:`;
  }
  return error ?? trouble ?? (isActive(run) && seconds_left !== null ? `${duration(seconds_left)} left` : null);
}
