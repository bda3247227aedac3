/** A curve without axes. */

const SVG = 'http://www.w3.org/2000/svg';

export function sparkline(): { node: SVGElement; draw: (values: (number | null)[]) => void } {
  const [node, path] = [document.createElementNS(SVG, 'svg'), document.createElementNS(SVG, 'path')];
  node.setAttribute('viewBox', '0 0 100 100');
  node.setAttribute('preserveAspectRatio', 'none');
  node.classList.add('nbnn-sparkline');
  Object.assign(node, { role: 'img', ariaLabel: 'Loss' });
  node.append(path);
  const draw = (values: (number | null)[]) => {
    const finite = values.filter((value) => value !== null);
    // A loss falls by orders of magnitude, and would soon lie flat on a linear scale.
    const scale = finite.every((value) => value > 0) ? Math.log : Number;
    const [low, high] = [scale(Math.min(...finite)), scale(Math.max(...finite))];
    const points = values.map((value, place) => {
      if (value === null) return '';
      const [x, y] = [place / Math.max(values.length - 1, 1), high > low ? (high - scale(value)) / (high - low) : 0.5];
      return `${typeof values[place - 1] === 'number' ? 'L' : 'M'}${(100 * x).toFixed(1)} ${(100 * y).toFixed(1)}`;
    });
    path.setAttribute('d', points.join(''));
  };
  return { node, draw };
}
