/** Offers a widget's urgent requests to the JupyterLab extension, which can get them past a busy cell. */

import type { AnyModel } from '@anywidget/types';

import type { Request } from './messages';

export const SHORTCUT_EVENT = 'nbnn:shortcut';

export interface Offer {
  /** The mailbox of the kernel, a slash, and the key of the view. */
  address: string;
  request: Request;
}

type Line = Pick<AnyModel, 'on' | 'send'>;

/** Requests go the usual way too, so nothing is lost where nobody takes the offer. The kernel acts on the first. */
export function withShortcut(model: Line & { get: (key: never) => unknown }): Line {
  const { address, kinds } = model.get('shortcut' as never) as { address: string | null; kinds: string[] };
  return {
    on: model.on.bind(model),
    send(request: Request, callbacks, buffers) {
      if (address !== null && kinds.includes(request.command.kind)) {
        window.dispatchEvent(new CustomEvent<Offer>(SHORTCUT_EVENT, { detail: { address, request } }));
      }
      model.send(request, callbacks, buffers);
    },
  };
}
