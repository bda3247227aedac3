/** A window onto a picture, with pan and zoom. A plain wheel or one finger still scrolls the page. */

import { element, onResize } from '../dom';
import { Minimap } from './minimap';

const TALLEST = 620;
const SHORTEST = 130;
/** Below this scale the text is a blur, so a long model opens at its top instead. */
const LEAST_READABLE = 0.7;
const LARGEST = 4;
const LEAST_DRAG = 4;
/** The room around a box that is brought into sight. */
const CLEARANCE = 44;
export const ZOOM_STEP = 1.3;

export interface Camera {
  left: number;
  top: number;
  scale: number;
  /** How to place the picture when it or the window changes, until the user moves it. */
  placing: 'start' | 'fit' | null;
}

export class Viewport {
  readonly node = element('div', 'nbnn-viewport');
  private readonly minimap = new Minimap((x, y) => this.centre(x, y));
  private picture?: SVGSVGElement;
  private size = { width: 1, height: 1 };
  private width = 0;

  constructor(
    private readonly camera: Camera,
    signal: AbortSignal,
  ) {
    this.node.tabIndex = 0;
    this.node.addEventListener('wheel', (event) => this.onWheel(event), { passive: false });
    this.node.addEventListener('pointerdown', (event) => this.drag(event));
    onResize(this.node, () => this.resized(), signal);
  }

  /** The box with the key `anchor` stays where it is, unless the whole picture has room. */
  show(svg: string, anchor: string | null): void {
    const parsed = new DOMParser().parseFromString(svg, 'image/svg+xml').documentElement;
    if (!(parsed instanceof SVGSVGElement)) return;
    const before = this.find(anchor)?.getBBox();
    this.picture = document.importNode(parsed, true);
    this.size = { width: Number(parsed.getAttribute('width')), height: Number(parsed.getAttribute('height')) };
    this.node.replaceChildren(this.picture, this.minimap.node);
    this.minimap.draw(this.picture, this.size);
    this.node.style.setProperty('--height', `${Math.min(Math.max(this.size.height, SHORTEST), TALLEST)}px`);
    const after = this.find(anchor)?.getBBox();
    const { camera } = this;
    if (this.fittingScale >= Math.max(camera.scale, LEAST_READABLE) && camera.scale <= 1) camera.placing = 'start';
    else if (before && after && this.fittingScale < LEAST_READABLE) {
      this.pan((before.x - after.x) * camera.scale, (before.y - after.y) * camera.scale);
      this.keepFilled();
    }
    this.place();
    // A block that has opened may be far wider than the window, and empty under its heading.
    const heading = this.find(anchor);
    if (heading?.matches('.heading')) this.bringIntoSight(this.firstBoxUnder(heading) ?? heading);
  }

  /** A box, or the heading of an unfolded part. */
  find(key: string | null): SVGGElement | null {
    return (key && this.picture?.querySelector(`[data-key="${CSS.escape(key)}"]`)) || null;
  }

  /** In graph order. */
  boxes(): SVGGElement[] {
    return [...(this.picture?.querySelectorAll<SVGGElement>('[data-key]') ?? [])];
  }

  bringIntoSight(box: SVGGElement): void {
    const { camera, node } = this;
    const { x, y, width, height } = box.getBBox();
    if (camera.scale < LEAST_READABLE) {
      camera.scale = 1;
      camera.left = camera.top = -Infinity;
    }
    const [left, top] = [camera.left + x * camera.scale, camera.top + y * camera.scale];
    const hiddenAcross = left < 0 || left + width * camera.scale > node.clientWidth;
    const hiddenDown = top < 0 || top + height * camera.scale > node.clientHeight - CLEARANCE / 2;
    if (!hiddenAcross && !hiddenDown) return;
    if (hiddenAcross) camera.left = node.clientWidth / 2 - (x + width / 2) * camera.scale;
    if (hiddenDown) camera.top = node.clientHeight / 2 - (y + height / 2) * camera.scale;
    camera.placing = null;
    this.keepFilled();
    this.place();
  }

  private firstBoxUnder(heading: SVGGElement): SVGGElement | undefined {
    const frame = this.picture?.querySelector<SVGGElement>(`.region[data-frame="${CSS.escape(heading.dataset.key ?? '')}"]`)?.getBBox();
    const isInside = ({ x, y }: DOMRect) => frame && x >= frame.x && y >= frame.y && x < frame.x + frame.width && y < frame.y + frame.height;
    return this.boxes().find((box) => box.matches('.layer') && isInside(box.getBBox()));
  }

  private centre(x: number, y: number): void {
    const { camera, node } = this;
    this.pan(node.clientWidth / 2 - x * camera.scale - camera.left, node.clientHeight / 2 - y * camera.scale - camera.top);
  }

  fit(): void {
    this.camera.placing = 'fit';
    this.place();
  }

  /** The point (x, y) of the window stays where it is. */
  zoom(factor: number, x = this.node.clientWidth / 2, y = this.node.clientHeight / 2): void {
    const { camera } = this;
    const scale = Math.min(Math.max(camera.scale * factor, this.fittingScale / 2), LARGEST);
    const growth = scale / camera.scale - 1;
    camera.scale = scale;
    this.pan((camera.left - x) * growth, (camera.top - y) * growth);
  }

  pan(across: number, down: number): void {
    this.camera.placing = null;
    this.camera.left += across;
    this.camera.top += down;
    this.place();
  }

  private get fittingScale(): number {
    return Math.min(1, this.node.clientWidth / this.size.width, this.node.clientHeight / this.size.height);
  }

  /** Leave no part of the window empty that the picture could fill. */
  private keepFilled(): void {
    const { camera, node, size } = this;
    const within = (offset: number, spare: number) => (spare > 0 ? spare / 2 : Math.min(0, Math.max(offset, spare)));
    camera.left = within(camera.left, node.clientWidth - camera.scale * size.width);
    camera.top = within(camera.top, node.clientHeight - camera.scale * size.height);
  }

  private resized(): void {
    if (this.width && this.node.clientWidth) this.camera.left += (this.node.clientWidth - this.width) / 2;
    this.width = this.node.clientWidth || this.width;
    this.place();
  }

  private place(): void {
    const { camera, node, size } = this;
    if (camera.placing && node.clientWidth) {
      const whole = camera.placing === 'fit' || this.fittingScale >= LEAST_READABLE;
      camera.scale = whole ? this.fittingScale : Math.min(1, Math.max(node.clientWidth / size.width, LEAST_READABLE));
      const first = this.picture?.querySelector<SVGGElement>('.layer')?.getBBox();
      camera.left = first ? node.clientWidth / 2 - (first.x + first.width / 2) * camera.scale : 0;
      camera.top = 0;
      this.keepFilled();
    }
    this.picture?.style.setProperty('transform', `translate(${camera.left}px, ${camera.top}px) scale(${camera.scale})`);
    // From afar only the names show, and those grow so that they can still be read.
    this.picture?.style.setProperty('--scale', String(camera.scale));
    this.picture?.classList.toggle('distant', camera.scale < LEAST_READABLE);
    const [x, y] = [-camera.left / camera.scale, -camera.top / camera.scale];
    this.minimap.mark({ x, y, width: node.clientWidth / camera.scale, height: node.clientHeight / camera.scale });
  }

  /** Browsers report a pinch on a touchpad as a wheel with Ctrl. */
  private onWheel(event: WheelEvent): void {
    const zooms = event.ctrlKey || event.metaKey;
    const hasOwnTab = this.node.closest('.jp-MainAreaWidget') && !this.node.closest('.jp-Notebook, .jp-CodeConsole');
    if (!zooms && !hasOwnTab) return;
    event.preventDefault();
    const frame = this.node.getBoundingClientRect();
    const notches = Math.min(Math.max(-event.deltaY / 30, -1), 1);
    if (zooms) this.zoom(ZOOM_STEP ** notches, event.clientX - frame.left, event.clientY - frame.top);
    else this.pan(-event.deltaX, -event.deltaY);
  }

  /** The pointer is captured only once it moves, so that a click still reaches the box under it. */
  private drag(start: PointerEvent): void {
    if (start.button !== 0) return;
    const dragging = new AbortController();
    const { signal } = dragging;
    let last = start;
    const follow = (event: PointerEvent) => {
      const [across, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (last === start && Math.hypot(across, down) < LEAST_DRAG) return;
      this.node.setPointerCapture(start.pointerId);
      this.pan(across, down);
      last = event;
    };
    this.node.addEventListener('pointermove', follow, { signal });
    for (const end of ['pointerup', 'pointercancel']) window.addEventListener(end, () => dragging.abort(), { signal });
  }
}
