/** A curve is rows of (step, low, high, mean). Its last row is the latest point itself. */

export const ROW_LENGTH = 4;

export type Curves = Map<string, Float32Array>;

/** A copy, because a message's buffers need not be aligned to four bytes. */
export function floats(bytes: DataView): Float32Array {
  return new Float32Array(bytes.buffer.slice(bytes.byteOffset, bytes.byteOffset + bytes.byteLength));
}

export function curvesFrom(buffers: Record<string, DataView>): Curves {
  return new Map(Object.entries(buffers).map(([name, bytes]) => [name, floats(bytes)]));
}

export function column(rows: Float32Array, index: number): number[] {
  return Array.from({ length: rows.length / ROW_LENGTH }, (_, row) => rows[row * ROW_LENGTH + index] ?? NaN);
}

/** The row nearest to a step, unless the curve is nowhere near it. */
export function rowAt(rows: Float32Array, step: number, reach: number): number[] | null {
  const steps = column(rows, 0);
  if (!(step >= (steps[0] ?? NaN) - reach && step <= (steps.at(-1) ?? NaN) + reach)) return null;
  const distances = steps.map((each) => Math.abs(each - step));
  const start = ROW_LENGTH * distances.indexOf(Math.min(...distances));
  return [...rows.subarray(start, start + ROW_LENGTH)];
}

/** A centred moving mean, which does not lag. It covers whole rows, so its true `span` may differ from `steps`. */
export function smoothed(rows: Float32Array, steps: number): { rows: Float32Array; span: number } {
  const [at, means] = [column(rows, 0), column(rows, 3)];
  const width = Math.max(1, Math.round((at[1] ?? 0) - (at[0] ?? 0)));
  const length = Math.max(1, Math.round(steps / width));
  const smooth = at.flatMap((step, index) => {
    const start = index - Math.floor(length / 2);
    const near = means.slice(Math.max(0, start), start + length).filter(Number.isFinite);
    const mean = near.reduce((total, each) => total + each, 0) / near.length;
    return [step, mean, mean, mean];
  });
  return { rows: Float32Array.from(smooth), span: length * width };
}
