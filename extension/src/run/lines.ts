/** Which chart each curve belongs on, and how it looks there. */

import { ROW_LENGTH } from './store';

/** Blue and orange stay apart for colour-blind readers, and both show on light and dark paper. */
const STYLES = {
  'each step': { colour: '#4d9de0a0', band: '#2680d030', width: 1 },
  training: { colour: '#2680d0', band: '#2680d030', width: 2 },
  validation: { colour: '#e07b00', band: '#e07b0030', width: 2 },
};

export interface Line {
  label: keyof typeof STYLES;
  colour: string;
  band: string;
  width: number;
  rows: Float32Array;
}

/** The lines of each measure, with the loss first. */
export function linesByMeasure(curves: Map<string, Float32Array>): Map<string, Line[]> {
  const measures = new Map<string, Line[]>([['loss', []]]);
  for (const [label, style] of Object.entries(STYLES) as [Line['label'], (typeof STYLES)['training']][]) {
    for (const [name, rows] of curves) {
      if (labelOf(name) !== label) continue;
      const measure = name.replace(/^(val|epoch)_/, '');
      measures.set(measure, [...(measures.get(measure) ?? []), { label, ...style, rows }]);
    }
  }
  return measures;
}

function labelOf(name: string): Line['label'] {
  if (name === 'loss') return 'each step';
  return name.startsWith('val_') ? 'validation' : 'training';
}

export function column(rows: Float32Array, index: number): number[] {
  return Array.from({ length: rows.length / ROW_LENGTH }, (_, row) => rows[row * ROW_LENGTH + index] ?? NaN);
}
