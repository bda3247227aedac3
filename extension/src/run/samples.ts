/** What the run's own step shows, such as a generator's images. */

import type { AnyModel } from '@anywidget/types';

import { element, setText } from '../dom';
import type { RunViewState } from './store';

export function samples(model: AnyModel<RunViewState>): HTMLElement {
  const made = element('div', 'nbnn-samples');
  const draw = () => {
    const pictures = model.get('samples');
    made.hidden = !pictures.length;
    // The elements stay, so that a new picture replaces the old without a flicker.
    while (made.children.length < pictures.length) {
      made.append(element('figure', '', element('img', ''), element('figcaption', 'nbnn-faint')));
    }
    pictures.forEach(({ caption, png }, place) => {
      const [image, text] = made.children[place]?.children as unknown as [HTMLImageElement, HTMLElement];
      image.src = `data:image/png;base64,${png}`;
      image.alt = caption;
      setText(text, caption);
    });
  };
  model.on('change:samples', draw);
  draw();
  return made;
}
