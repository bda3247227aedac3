/**
 * The messages of the Files panel. nbnn/views/file_messages.py mirrors it, name for name.
 * A `folder` is as a listing gave it, or empty for the kernel's own. A `path` is as typed, and may lead out of it.
 */

export interface ListFiles {
  kind: 'list_files';
  folder: string;
}

export interface Save {
  kind: 'save';
  folder: string;
  path: string;
  /** For a name that has none of the known ones. */
  suffix: string;
  best: boolean;
  overwrite: boolean;
}

export interface Load {
  kind: 'load';
  folder: string;
  path: string;
  partial: boolean;
}

export interface Open {
  kind: 'preview' | 'start_download';
  folder: string;
  path: string;
}

export interface UndoLoad {
  kind: 'undo_load' | 'undo_load_anyway';
}

/** Its answer shows that the connection works. */
export interface Probe {
  kind: 'probe';
}

export interface StartUpload {
  kind: 'start_upload';
  folder: string;
  name: string;
  size: number;
  overwrite: boolean;
}

export interface PutPiece {
  kind: 'put_piece';
  token: string;
  offset: number;
  data: DataView;
}

export interface GetPiece {
  kind: 'get_piece';
  token: string;
  offset: number;
}

/** Only "finish_upload" makes a file appear. */
export interface EndTransfer {
  kind: 'finish_upload' | 'close_transfer';
  token: string;
}

export type FileCommand = ListFiles | Save | Load | Open | UndoLoad | Probe | StartUpload | PutPiece | GetPiece | EndTransfer;

/** Nothing was written: the user has to agree to replace the file. */
export interface Exists {
  kind: 'exists';
  path: string;
}

/** Nothing was undone: the user has to agree to lose what was trained since the load. */
export interface WouldDiscard {
  kind: 'would_discard';
}

export interface Folder {
  name: string;
  path: string;
}

export interface FileEntry {
  name: string;
  size: number;
  modified: number;
}

export interface Listing {
  kind: 'listing';
  folder: string;
  /** The folders that lead to it, and then itself. */
  trail: Folder[];
  parent: string | null;
  folders: Folder[];
  files: FileEntry[];
  omitted: number;
  can_undo: boolean;
}

export interface NameGroup {
  label: string;
  count: number;
  names: string[];
}

export interface Fit {
  kind: 'fit';
  path: string;
  groups: NameGroup[];
  loads: 'all' | 'part' | 'nothing';
}

export interface Transfer {
  kind: 'transfer';
  token: string;
  name: string;
  size: number;
  piece_size: number;
}

export interface Piece {
  kind: 'piece';
  data: DataView;
}

export type FileOutcome = Exists | WouldDiscard | Listing | Fit | Transfer | Piece;
