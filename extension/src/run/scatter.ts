/** Predicted against true, on equal axes, so that a perfect model lies on the diagonal. */

import { tick } from '../format';
import type { Regression } from './messages';

const [SIDE, LEFT, TOP, BELOW, RIGHT] = [280, 58, 8, 34, 20];

function shape(tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]): SVGElement {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

function roundValues(low: number, high: number): number[] {
  const power = 10 ** Math.floor(Math.log10((high - low) / 6));
  const gap = power * ([1, 2, 5].find((factor) => (high - low) / (factor * power) <= 6) ?? 10);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) => (first + index) * gap);
}

export function scatter({ true: truths, predicted }: Regression): SVGElement {
  const all = truths.length ? [...truths, ...predicted] : [0];
  const [least, most] = [Math.min(...all), Math.max(...all)];
  const margin = 0.04 * (most - least || Math.abs(most) || 1);
  const [low, high] = [least - margin, most + margin];
  const x = (value: number) => LEFT + (SIDE * (value - low)) / (high - low);
  const y = (value: number) => TOP + (SIDE * (high - value)) / (high - low);
  const grid = roundValues(low, high).flatMap((value) => [
    shape('path', { d: `M${x(value)} ${TOP}v${SIDE}M${LEFT} ${y(value)}h${SIDE}` }),
    shape('text', { x: x(value), y: TOP + SIDE + 14 }, tick(value)),
    shape('text', { x: LEFT - 6, y: y(value) + 4, class: 'nbnn-end' }, tick(value)),
  ]);
  return shape(
    'svg',
    { class: 'nbnn-scatter', role: 'img', viewBox: `0 0 ${LEFT + SIDE + RIGHT} ${TOP + SIDE + BELOW}` },
    ...grid,
    shape('line', { x1: x(low), y1: y(low), x2: x(high), y2: y(high) }),
    ...truths.map((truth, index) => shape('circle', { cx: x(truth), cy: y(predicted[index] ?? 0), r: 2.2 })),
    shape('text', { x: LEFT + SIDE / 2, y: TOP + SIDE + 30 }, 'true'),
    shape('text', { transform: `translate(10 ${TOP + SIDE / 2}) rotate(-90)` }, 'predicted'),
  );
}
