/** Writes measurements into the boxes of a picture, which keep their places. */

import type { Overlay, Readout } from './messages';

const FLAG_WIDTH = 66;

export function paint(boxes: SVGGElement[], overlay: Overlay): void {
  for (const box of boxes) {
    const readout = overlay.readouts[box.dataset.key ?? ''];
    box.querySelector('.readout')?.remove();
    box.dataset.colouring = overlay.colouring;
    box.dataset.flag = readout?.flag ?? '';
    box.style.setProperty('--heat', String(readout?.heat ?? 0));
    box.classList.toggle('measured', readout !== undefined);
    box.classList.toggle('recaptioned', typeof readout?.left === 'string');
    if (readout) box.append(marks(box, readout));
  }
}

export function showPreviews(boxes: SVGGElement[], previews: Record<string, string>): void {
  for (const box of boxes) {
    const [spot, png] = [box.querySelector('.preview'), previews[box.dataset.key ?? '']];
    if (!spot || !png) continue;
    const place = Object.fromEntries(['x', 'y', 'width', 'height'].map((name) => [name, spot.getAttribute(name) ?? '']));
    const image = box.querySelector('image') ?? box.appendChild(shape('image', place));
    if (!image.getAttribute('href')?.endsWith(png)) image.setAttribute('href', `data:image/png;base64,${png}`);
  }
}

function marks(box: SVGGElement, readout: Readout): SVGElement {
  const at = (part: string, name: string) => Number(box.querySelector(`.${part}`)?.getAttribute(name));
  const [left, right, upper, lower] = [at('caption', 'x'), at('size', 'x'), at('size', 'y'), at('caption', 'y')];
  const made = shape('g', { class: 'readout' });
  made.append(
    shape('text', { x: right, y: upper, 'text-anchor': 'end' }, readout.top),
    shape('text', { x: left, y: lower }, readout.left ?? ''),
    shape('text', { x: right, y: lower, 'text-anchor': 'end' }, readout.right),
  );
  if (readout.flag) {
    const [x, y] = [at('body', 'x') + 10, at('body', 'y') - 10];
    made.append(
      shape('rect', { x, y, width: FLAG_WIDTH, height: 15, rx: 7.5, class: 'flag' }),
      shape('text', { x: x + FLAG_WIDTH / 2, y: y + 11, 'text-anchor': 'middle', class: 'flag' }, readout.flag),
    );
  }
  return made;
}

function shape(tag: 'g' | 'image' | 'rect' | 'text', attributes: Record<string, string | number>, text = ''): SVGElement {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.textContent = text;
  return made;
}
