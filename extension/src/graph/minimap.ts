/** The whole picture in small, with a frame around the part that is in sight. */

import { element } from '../dom';

const LONGEST = { width: 120, height: 170 };
const NARROWEST = 36;

export interface Sight {
  x: number;
  y: number;
  width: number;
  height: number;
}

export class Minimap {
  readonly node = element('div', 'nbnn-minimap');
  private readonly canvas = element('canvas');
  private readonly frame = element('div');
  private scale = { x: 1, y: 1 };
  private size = { width: 1, height: 1 };

  /** `centre` brings a point of the picture to the middle of the window. */
  constructor(centre: (x: number, y: number) => void) {
    this.node.append(this.canvas, this.frame);
    Object.assign(this.node, { ariaHidden: 'true', hidden: true });
    const move = (event: PointerEvent) => {
      if (event.buttons !== 1) return;
      event.stopPropagation();
      this.node.setPointerCapture(event.pointerId);
      const { left, top } = this.canvas.getBoundingClientRect();
      centre((event.clientX - left) / this.scale.x, (event.clientY - top) / this.scale.y);
    };
    for (const name of ['pointerdown', 'pointermove'] as const) this.node.addEventListener(name, move);
  }

  draw(picture: SVGSVGElement, size: { width: number; height: number }): void {
    const even = Math.min(LONGEST.width / size.width, LONGEST.height / size.height);
    // A long thread of boxes is drawn wider than it is.
    [this.size, this.scale] = [size, { x: Math.max(even, NARROWEST / size.width), y: even }];
    Object.assign(this.canvas, { width: size.width * this.scale.x, height: size.height * this.scale.y });
    const context = this.canvas.getContext('2d');
    if (!context) return;
    context.scale(this.scale.x, this.scale.y);
    for (const body of picture.querySelectorAll<SVGRectElement>('.body')) {
      context.fillStyle = body.getAttribute('stroke') ?? 'gray';
      context.fillRect(body.x.baseVal.value, body.y.baseVal.value, body.width.baseVal.value, body.height.baseVal.value);
    }
  }

  mark({ x, y, width, height }: Sight): void {
    const { scale, size } = this;
    this.node.hidden = x <= 1 && y <= 1 && x + width >= size.width - 1 && y + height >= size.height - 1;
    const [left, top] = [Math.max(x, 0), Math.max(y, 0)];
    const [right, bottom] = [Math.min(x + width, size.width), Math.min(y + height, size.height)];
    const sides = { left: left * scale.x, top: top * scale.y, width: (right - left) * scale.x, height: (bottom - top) * scale.y };
    for (const [side, length] of Object.entries(sides)) this.frame.style.setProperty(side, `${length}px`);
  }
}
