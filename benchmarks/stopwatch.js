// Times from the next Enter until a picture that is new, and has the text, has been painted in the cell.
(cell, text) => {
  const old = cell.querySelector('.nbnn-viewport svg');
  const seconds = new Promise((resolve) => {
    let start;
    const timing = new AbortController();
    const pressed = (event) => (start ??= event.key === 'Enter' ? event.timeStamp : undefined);
    window.addEventListener('keydown', pressed, { capture: true, signal: timing.signal });
    const observer = new MutationObserver(() => {
      const picture = cell.querySelector('.nbnn-viewport svg');
      if (!picture || picture === old || !picture.textContent.includes(text)) return;
      observer.disconnect();
      timing.abort();
      // A task that is queued from an animation frame runs once that frame is painted.
      requestAnimationFrame(() => setTimeout(() => resolve((performance.now() - start) / 1000)));
    });
    observer.observe(cell, { childList: true, subtree: true });
  });
  return { seconds };
}
