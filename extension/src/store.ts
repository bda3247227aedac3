/**
 * State that outlives its views. JupyterLab rebuilds a widget's view whenever the output's still is replaced,
 * and may show several at once, so whatever the user has set is kept in a store and not in the DOM.
 */
export class Store {
  private readonly events = new EventTarget();

  /** Call `draw` now, and after every change until `signal` aborts. */
  watch(draw: () => void, signal: AbortSignal): void {
    this.events.addEventListener('change', draw, { signal });
    draw();
  }

  protected changed(): void {
    this.events.dispatchEvent(new Event('change'));
  }
}
