/** Numbers as people read them. */

export function count(value: number): string {
  return Math.round(value).toLocaleString('en-US');
}

export function measure(value: number): string {
  if (value === 0 || !Number.isFinite(value)) return String(value);
  const size = Math.abs(value);
  if (size < 1e-3 || size >= 1e7) return value.toExponential(2).replace('+', '');
  if (size >= 1e3) return value.toLocaleString('en-US', { maximumFractionDigits: size < 1e5 ? 1 : 0 });
  return size < 1 ? value.toFixed(4) : value.toPrecision(4);
}

/** Without trailing zeros, for the marks on an axis. */
export function tick(value: number): string {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(6));
  return size > 0 && (size < 1e-3 || size >= 1e6) ? rounded.toExponential().replace('+', '') : String(rounded);
}

export function duration(seconds: number): string {
  const whole = Math.ceil(seconds);
  if (whole < 60) return `${whole} s`;
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} min ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** From seconds since 1970, in the reader's own zone and manner. */
export function moment(seconds: number): string {
  return new Date(1000 * seconds).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'short' });
}

export function fileSize(bytes: number): string {
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(2)} GB`;
  return bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}
