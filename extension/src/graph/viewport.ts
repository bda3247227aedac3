/** A window onto a picture, with pan and zoom. A plain wheel or one finger still scrolls the page. */

import { element, onResize } from '../dom';

const TALLEST = 620;
const SHORTEST = 130;
/** Below this scale a long model is a thin line, so it opens at its top instead. */
const LEAST_READABLE = 0.4;
const LARGEST = 4;
const KEY_PAN = 60;
export const ZOOM_STEP = 1.3;

export class Viewport {
  readonly node = element('div', 'nbnn-viewport');
  private picture?: SVGSVGElement;
  private size = { width: 1, height: 1 };
  private left = 0;
  private top = 0;
  private scale = 1;
  /** How to place the picture when the window changes size, until the user moves it. */
  private place: (() => void) | null = null;

  constructor(signal: AbortSignal) {
    this.node.tabIndex = 0;
    this.node.addEventListener('wheel', (event) => this.onWheel(event), { passive: false });
    this.node.addEventListener('keydown', (event) => this.onKey(event));
    this.node.addEventListener('dblclick', () => this.fit());
    this.node.addEventListener('pointerdown', (event) => this.drag(event));
    onResize(this.node, () => this.place?.(), signal);
  }

  show(svg: string): void {
    const parsed = new DOMParser().parseFromString(svg, 'image/svg+xml').documentElement;
    if (!(parsed instanceof SVGSVGElement)) return;
    this.picture = document.importNode(parsed, true);
    this.size = { width: Number(parsed.getAttribute('width')), height: Number(parsed.getAttribute('height')) };
    this.node.replaceChildren(this.picture);
    this.node.style.height = `${Math.min(Math.max(this.size.height, SHORTEST), TALLEST)}px`;
    this.place = () => this.centre(this.fittingScale < LEAST_READABLE ? this.readableScale : this.fittingScale);
    this.place();
  }

  fit(): void {
    this.place = () => this.centre(this.fittingScale);
    this.place();
  }

  /** The point (x, y) of the window stays where it is. */
  zoom(factor: number, x = this.node.clientWidth / 2, y = this.node.clientHeight / 2): void {
    const scale = Math.min(Math.max(this.scale * factor, this.fittingScale / 2), LARGEST);
    const growth = scale / this.scale - 1;
    this.scale = scale;
    this.pan((this.left - x) * growth, (this.top - y) * growth);
  }

  private get fittingScale(): number {
    return Math.min(1, this.node.clientWidth / this.size.width, this.node.clientHeight / this.size.height);
  }

  private get readableScale(): number {
    return Math.min(1, Math.max(this.node.clientWidth / this.size.width, LEAST_READABLE));
  }

  private centre(scale: number): void {
    this.scale = scale;
    this.left = (this.node.clientWidth - scale * this.size.width) / 2;
    this.top = Math.max(0, (this.node.clientHeight - scale * this.size.height) / 2);
    this.apply();
  }

  private pan(across: number, down: number): void {
    this.place = null;
    this.left += across;
    this.top += down;
    this.apply();
  }

  private apply(): void {
    this.picture?.style.setProperty('transform', `translate(${this.left}px, ${this.top}px) scale(${this.scale})`);
  }

  /** Browsers report a pinch on a touchpad as a wheel with Ctrl. */
  private onWheel(event: WheelEvent): void {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const frame = this.node.getBoundingClientRect();
    const notches = Math.min(Math.max(-event.deltaY / 30, -1), 1);
    this.zoom(ZOOM_STEP ** notches, event.clientX - frame.left, event.clientY - frame.top);
  }

  private onKey(event: KeyboardEvent): void {
    const actions: Record<string, () => void> = {
      ArrowLeft: () => this.pan(KEY_PAN, 0),
      ArrowRight: () => this.pan(-KEY_PAN, 0),
      ArrowUp: () => this.pan(0, KEY_PAN),
      ArrowDown: () => this.pan(0, -KEY_PAN),
      '+': () => this.zoom(ZOOM_STEP),
      '-': () => this.zoom(1 / ZOOM_STEP),
      '0': () => this.fit(),
    };
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  private drag(start: PointerEvent): void {
    if (start.button !== 0) return;
    const dragging = new AbortController();
    const { signal } = dragging;
    let last = start;
    const follow = (event: PointerEvent) => {
      this.pan(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    };
    this.node.setPointerCapture(start.pointerId);
    this.node.addEventListener('pointermove', follow, { signal });
    this.node.addEventListener('lostpointercapture', () => dragging.abort(), { signal });
  }
}
