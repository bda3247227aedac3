/** What lies on top of a chart: its marks, and the values under the pointer. */

import { element } from '../dom';
import { count, measure, tick } from '../format';
import { type Line, strokeOf, type Unit } from './options';
import { rowAt } from './rows';

const MOST_LISTED = 6;

export interface Pin {
  step: number;
  tone: 'change' | 'fault' | 'picked';
  /** A character or two, for the head of the pin. */
  sign: string;
  text: string;
}

export function pinHead({ tone, sign }: Pin): HTMLElement {
  const head = element('span', 'nbnn-pin-head', sign);
  head.dataset.tone = tone;
  return head;
}

/** `share` is how far across the chart it stands. */
export function pinElement(pin: Pin, share: number): HTMLElement {
  const made = element('div', 'nbnn-pin', pin.sign ? pinHead(pin) : '');
  made.dataset.tone = pin.tone;
  made.dataset.step = String(pin.step);
  made.style.left = `${100 * share}%`;
  return made;
}

export function reading(value: number): string {
  return Number.isFinite(value) ? measure(value) : 'not finite';
}

export function swatch(colour: string): HTMLElement {
  const made = element('i', 'nbnn-swatch');
  made.style.background = colour;
  return made;
}

/** First in the unit of the axis. */
function placeOf(step: number, unit: Unit): string {
  if (unit.steps === 1) return `${unit.name} ${count(step)}`;
  return `epoch ${tick(Number((step / unit.steps).toFixed(2)))} · step ${count(step)}`;
}

/** `reach` is how many steps away a pin, or the end of a curve, still counts as under the pointer. */
export function tooltipLines(step: number, reach: number, lines: Line[], pins: Pin[], unit: Unit): HTMLElement[] {
  const values = lines.flatMap((line) => {
    const row = line.level === undefined ? rowAt(line.rows, step, reach) : [step, NaN, NaN, line.level];
    if (!row || !line.label) return [];
    const [, low = NaN, high = NaN, mean = NaN] = row;
    const spread = low < high ? element('span', 'nbnn-faint', ` ${measure(low)} to ${measure(high)}`) : '';
    return element('div', '', swatch(strokeOf(line)), `${line.label} `, element('b', '', reading(mean)), spread);
  });
  const near = pins.filter((pin) => pin.sign && Math.abs(pin.step - step) <= reach).slice(-3);
  return [
    element('div', 'nbnn-faint', placeOf(step, unit)),
    ...values,
    ...near.map((pin) => element('div', '', pinHead(pin), pin.text)),
  ];
}

/** What the latest pins mean. The others tell it when they are hovered over. */
export function pinList(pins: Pin[], unit: Unit): HTMLElement[] {
  const place = ({ step }: Pin) => element('span', 'nbnn-faint', `${placeOf(step, unit)} `);
  const entries = pins.slice(-MOST_LISTED).map((pin) => element('span', '', pinHead(pin), place(pin), pin.text));
  return pins.length > MOST_LISTED ? [element('span', 'nbnn-faint', '…'), ...entries] : entries;
}
