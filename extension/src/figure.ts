/** An array as a histogram, with its tiles if it holds maps or filters. */

import { element } from './dom';
import { count } from './format';
import type { Figure } from './graph/messages';

import './figure.css';

export function figure({ title, summary, counts, low, high, image }: Figure): HTMLElement {
  const tallest = Math.max(...counts, 1);
  const [from, to] = [low, high].map((end) => Number(end.replaceAll(',', ''))) as [number, number];
  const digits = Math.min(Math.max(3, Math.ceil(Math.log10(Math.max(-from, to) / (to - from))) + 3), 17) || 3;
  const edge = (place: number) => Number((from + ((to - from) * place) / counts.length).toPrecision(digits));
  const bars = counts.map((held, place) => {
    const bar = element('i');
    // A bin with a few outliers must not vanish.
    bar.style.height = held ? `max(2px, ${(100 * held) / tallest}%)` : '0';
    const title = `${count(held)} from about ${edge(place)} to ${edge(place + 1)}`;
    return Object.assign(element('span', '', bar), { title });
  });
  const histogram = element('div', 'nbnn-histogram', ...bars);
  Object.assign(histogram, { role: 'img', ariaLabel: `Histogram of ${title}, from ${low} to ${high}` });
  const top = element('div', 'nbnn-faint nbnn-tallest', `${count(tallest)} in the tallest bar`);
  const ends = element('div', 'nbnn-faint', element('span', '', low), element('span', '', high));
  const heading = element('figcaption', '', element('b', '', title), element('span', 'nbnn-faint', summary));
  const tiles = image ? [Object.assign(new Image(), { src: `data:image/png;base64,${image}`, alt: title })] : [];
  return element('figure', '', heading, ...(counts.length ? [top, histogram, ends] : []), ...tiles);
}
