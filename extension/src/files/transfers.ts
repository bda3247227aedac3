/** Moves a file over the notebook's own connection. Each piece waits for the answer to the last. */

import type { Transfer } from '../file_messages';
import type { Kernel } from '../kernel';
import type { Outcome } from '../messages';

const BACKGROUND = { background: true };
/** The browser reads a download from its address after the click has returned. */
const ADDRESS_LIFE_MS = 60_000;

export interface Passage {
  kernel: Kernel;
  transfer: Transfer;
  cancelled: AbortSignal;
  progress: (bytes: number) => void;
}

/** Null if it was cancelled. */
export async function upload({ kernel, transfer, cancelled, progress }: Passage, file: File): Promise<Outcome | null> {
  const { token, size, piece_size } = transfer;
  for (let offset = 0; offset < size && !cancelled.aborted; offset += piece_size) {
    const data = new DataView(await file.slice(offset, offset + piece_size).arrayBuffer());
    const outcome = await kernel.ask({ kind: 'put_piece', token, offset, data }, BACKGROUND);
    if (outcome.kind !== 'done') return outcome;
    progress(offset + data.byteLength);
  }
  return cancelled.aborted ? null : kernel.ask({ kind: 'finish_upload', token }, BACKGROUND);
}

export async function download({ kernel, transfer, cancelled, progress }: Passage): Promise<Outcome | null> {
  const { token, name, size } = transfer;
  // As blobs, which the browser may keep on disk.
  const pieces: Blob[] = [];
  for (let offset = 0; offset < size && !cancelled.aborted; ) {
    const outcome = await kernel.ask({ kind: 'get_piece', token, offset }, BACKGROUND);
    if (outcome.kind !== 'piece') return outcome;
    pieces.push(new Blob([outcome.data as DataView<ArrayBuffer>]));
    offset += outcome.data.byteLength;
    progress(offset);
  }
  if (cancelled.aborted) return null;
  const link = document.createElement('a');
  link.href = URL.createObjectURL(new Blob(pieces, { type: 'application/octet-stream' }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), ADDRESS_LIFE_MS);
  return { kind: 'done', message: `Downloaded ${name}.` };
}
