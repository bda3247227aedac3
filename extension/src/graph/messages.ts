/** What the graph's widget and the kernel say to each other. nbnn/views/graph/messages.py mirrors it. */

export interface Plain {
  kind: 'fold_all' | 'undo' | 'undo_anyway' | 'redo' | 'dismiss' | 'code';
}

export interface Fold {
  kind: 'fold' | 'unfold' | 'reveal';
  key: string;
}

export interface Find {
  kind: 'find';
  query: string;
}

export interface Export {
  kind: 'export';
  format: 'svg' | 'png' | 'dot';
}

export interface Inspect {
  kind: 'inspect';
  key: string;
  /** Whether to compute the activations again, if the weights have changed. */
  afresh: boolean;
}

/** The value is as typed. The kernel parses it, so that there is one set of rules. */
export interface Configure {
  kind: 'configure';
  key: string;
  setting: string;
  text: string;
}

/** Asks what an action can be done with. `other` is the key of a second box. */
export interface Palette {
  kind: 'palette';
  action: 'insert' | 'branch' | 'merge' | 'replace' | 'duplicate' | 'remove' | 'cut' | 'keep' | 'freeze';
  key: string;
  other: string | null;
}

export type Action = Palette['action'];

/** `text` is a choice from the palette, as the user may have changed it. */
export interface Build {
  kind: 'build';
  action: 'insert' | 'branch' | 'merge' | 'replace' | 'duplicate' | 'remove' | 'cut' | 'keep' | 'freeze';
  key: string;
  other: string | null;
  text: string;
}

export interface SetShapes {
  kind: 'set_shapes';
  shapes: Record<string, string>;
}

export interface Colour {
  kind: 'colour';
  colouring: 'kind' | 'parameters' | 'arithmetic' | 'time' | 'health';
}

export type Colouring = Colour['colouring'];

export type GraphCommand = Plain | Fold | Find | Export | Inspect | Configure | Palette | Build | SetShapes | Colour;

export interface Match {
  key: string;
  name: string;
  caption: string;
}

export interface Found {
  kind: 'found';
  matches: Match[];
  total: number;
}

export interface Choice {
  text: string;
  fits: boolean;
  result: string;
}

export interface Choices {
  kind: 'choices';
  choices: Choice[];
}

export interface Built {
  kind: 'built';
  /** The box to go on from. */
  key: string | null;
}

export interface Exported {
  kind: 'exported';
  name: string;
  base64: string;
}

export interface Code {
  kind: 'code';
  code: string;
}

export interface Fact {
  label: string;
  value: string;
}

export interface Setting {
  name: string;
  control: 'text' | 'switch' | 'choice';
  text: string;
  choices: string[];
}

/** An array as a histogram from `low` to `high`, and as a PNG in base64 if it holds maps or filters. */
export interface Figure {
  title: string;
  summary: string;
  counts: number[];
  low: string;
  high: string;
  image: string | null;
}

export interface Inspected {
  kind: 'inspected';
  key: string;
  name: string;
  caption: string;
  folded: boolean;
  actions: Action[];
  settings: Setting[];
  facts: Fact[];
  health: Fact[];
  figures: Figure[];
  remarks: string[];
}

export type GraphOutcome = Found | Choices | Built | Exported | Code | Inspected;

export interface Drawing {
  title: string;
  summary: string;
  svg: string;
}

export interface Remedy {
  description: string;
  code: string;
}

/** The code of some edits. The `id`s of one model's scripts are alike up to their colon. */
export interface Script {
  id: string;
  code: string;
}

/** What the last edit did, or why it was refused. `key` is that of the box at fault. */
export interface Note {
  tone: 'edited' | 'refused' | 'would_discard' | 'mistake';
  text: string;
  remedies: Remedy[];
  key: string | null;
}

export interface GraphStatus {
  /** Rises whenever the inspector should ask again. */
  revision: number;
  is_model: boolean;
  colourings: Colouring[];
  /** Why nothing can be edited now. */
  locked: string | null;
  undo: string | null;
  redo: string | null;
  can_build: boolean;
  can_merge: boolean;
  scripts: Script[];
  note: Note | null;
  /** The names of the inputs that have no shape. */
  shapeless: string[];
  /** By the key of a box, a small PNG of its activations, in base64. */
  previews: Record<string, string>;
}

/** Figures that take the place of a box's parameter count and caption. `heat`, from 0 to 1, gives its colour. */
export interface Readout {
  top: string;
  left: string | null;
  right: string;
  heat: number | null;
  flag: string | null;
}

/** It is painted onto the drawing, so it can change without a new layout. Readouts are by the key of their box. */
export interface Overlay {
  colouring: 'kind' | 'parameters' | 'arithmetic' | 'time' | 'health';
  legend: string;
  readouts: Record<string, Readout>;
}
