/** Running a cell again leaves its earlier run or sweep training, with no view and no variable. */

import { button, element, fillWhenChanged, setPending } from './dom';
import type { OtherRun } from './run/messages';

import './others.css';

export function otherRuns(stopOther: (key: string) => Promise<unknown>): {
  node: HTMLElement;
  show: (others: OtherRun[]) => void;
} {
  const node = element('div', 'nbnn-others nbnn-row');
  const entry = ({ key, name, state }: OtherRun) => {
    const stop = button('Stop', () => {
      setPending(stop, true);
      void stopOther(key).then(() => setPending(stop, false));
    });
    stop.ariaLabel = `Stop ${name}`;
    return element('span', 'nbnn-row', name, element('span', 'nbnn-faint', state), stop);
  };
  const show = (others: OtherRun[]) => {
    node.hidden = !others.length;
    fillWhenChanged(node, others, () => [element('span', 'nbnn-faint', 'Also active'), ...others.map(entry)]);
  };
  return { node, show };
}
