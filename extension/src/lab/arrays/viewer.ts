/** The tab of a weight file. */

import { PathExt } from '@jupyterlab/coreutils';

import { card, notice } from '../../card';
import { button, element, fillWhenChanged, setText, showText } from '../../dom';
import { figure } from '../../figure';
import { count, fileSize } from '../../format';
import { closeButton } from '../../graph/parts';
import type { OpenFile } from '../documents';
import type { Pictured } from '../messages';
import type { Server } from '../server';
import { ArraysStore } from './store';
import { table } from './table';

import './arrays.css';

export interface Actions {
  chooseOther: () => Promise<string | undefined>;
  showGraph: () => void;
}

export async function arraysViewer(server: Server, file: OpenFile, actions: Actions): Promise<HTMLElement> {
  const { signal } = file;
  const arrays = new ArraysStore(server, file, await server.ask(file.path(), { kind: 'list' }));
  void arrays.measure();

  const search = element('input', 'nbnn-input');
  Object.assign(search, { type: 'search', placeholder: 'Find an array', ariaLabel: 'Find an array', spellcheck: false });
  search.addEventListener('input', () => arrays.search(search.value));
  const compare = button('Compare with…', () => {
    void actions.chooseOther().then((other) => (other ? arrays.compare(other) : undefined));
  });
  const back = button('End comparison', () => arrays.stopComparing());
  const graph = Object.assign(button('Graph', actions.showGraph), { hidden: !arrays.listed.holds_model });
  const [summary, failure] = [element('span', 'nbnn-faint'), notice('error')];
  arrays.watch(() => {
    back.hidden = !arrays.comparison;
    setText(summary, summaryOf(arrays));
    showText(failure, arrays.failure);
  }, signal);
  const title = element('span', 'nbnn-title', PathExt.basename(file.path()));
  const tools = element('div', 'nbnn-actions', search, back, compare, graph, file.reloadButton());
  const desk = element('div', 'nbnn-desk', table(arrays, signal), details(arrays, signal));
  return card('arrays', element('div', 'nbnn-bar', title, summary, tools), failure, desk);
}

function summaryOf({ listed, comparison }: ArraysStore): string {
  if (comparison) {
    const { other, rows, total } = comparison;
    const differing = rows.filter(({ changed, remark }) => changed || remark).length;
    const result = rows.length === total ? `${count(differing)} of ${count(total)} arrays differ` : 'reading…';
    return `compared with ${other} · ${result}`;
  }
  const { length } = listed.arrays;
  const values = listed.arrays.reduce((sum, { size }) => sum + size, 0);
  return `${count(length)} ${length === 1 ? 'array' : 'arrays'} · ${count(values)} values · ${fileSize(listed.bytes)}`;
}

function details(arrays: ArraysStore, signal: AbortSignal): HTMLElement {
  const [name, content] = [element('div', 'nbnn-title'), element('div')];
  const header = element('header', '', name, closeButton('Close the details', () => void arrays.select(null)));
  const panel = element('aside', 'nbnn-inspector', element('div', '', header, content));
  arrays.watch(() => {
    const { selected, picture } = arrays;
    panel.hidden = selected === null;
    setText(name, selected ?? '');
    fillWhenChanged(content, [selected, picture === null], () =>
      picture === null || typeof picture === 'string' ? [element('p', 'nbnn-faint', picture ?? 'Reading…')] : figures(picture),
    );
  }, signal);
  return panel;
}

function figures({ figure: histogram, heat_map, caption, limit }: Pictured): HTMLElement[] {
  if (heat_map === null) return [figure(histogram)];
  const image = element('img', 'nbnn-heat-map');
  Object.assign(image, { src: `data:image/png;base64,${heat_map}`, alt: 'Heat map' });
  const scale = element('div', 'nbnn-faint nbnn-scale', ...[`-${limit}`, '0', limit].map((mark) => element('span', '', mark)));
  const heading = element('figcaption', '', element('b', '', 'heat map'));
  return [figure(histogram), element('figure', '', heading, image, scale, element('p', 'nbnn-faint', caption))];
}
