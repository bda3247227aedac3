import { Store } from '../../store';
import type { OpenFile } from '../documents';
import type { Difference, Listed, Pictured, Spread } from '../messages';
import { messageOf, type Server } from '../server';

export interface Comparison {
  other: string;
  rows: Difference[];
  total: number | null;
}

export interface Sorting {
  column: number;
  sign: 1 | -1;
}

/** A weight file in a tab. Its ranges and differences arrive in batches. */
export class ArraysStore extends Store {
  readonly spreads: Spread[] = [];
  comparison: Comparison | null = null;
  query = '';
  /** Null for the order in the file. */
  sorting: Sorting | null = null;
  selected: string | null = null;
  /** Of the selected array. A text says why there is none. */
  picture: Pictured | string | null = null;
  failure: string | null = null;

  constructor(
    private readonly server: Server,
    private readonly file: OpenFile,
    readonly listed: Listed,
  ) {
    super();
  }

  search(query: string): void {
    this.query = query;
    this.changed();
  }

  /** Names begin with A, and numbers with the largest. A third click goes back to the order in the file. */
  sortBy(column: number): void {
    const first = column === 0 ? 1 : -1;
    if (this.sorting?.column !== column) this.sorting = { column, sign: first };
    else this.sorting = this.sorting.sign === first ? { column, sign: first === 1 ? -1 : 1 } : null;
    this.changed();
  }

  async measure(): Promise<void> {
    const { server, file, spreads } = this;
    const { version, arrays, holds_model } = this.listed;
    await this.reportingFailure(async () => {
      while (spreads.length < arrays.length && !file.signal.aborted) {
        const batch = await server.ask(file.path(), { kind: 'measure', version, first: spreads.length });
        for (const spread of batch.spreads) spreads.push(spread);
        this.changed();
      }
      if (holds_model && !file.signal.aborted) await server.ask(file.path(), { kind: 'verify', version });
    });
  }

  async compare(other: string): Promise<void> {
    const comparison: Comparison = { other, rows: [], total: null };
    const { version } = this.listed;
    [this.comparison, this.failure, this.sorting] = [comparison, null, null];
    this.changed();
    const worked = await this.reportingFailure(async () => {
      while (this.comparison === comparison && comparison.rows.length < (comparison.total ?? 1)) {
        if (this.file.signal.aborted) return;
        const first = comparison.rows.length;
        const { rows, total } = await this.server.ask(this.file.path(), { kind: 'compare', version, other, first });
        Object.assign(comparison, { rows: comparison.rows.concat(rows), total });
        this.changed();
      }
    });
    if (!worked && this.comparison === comparison) this.stopComparing();
  }

  stopComparing(): void {
    this.comparison = this.sorting = null;
    this.changed();
  }

  async select(name: string | null): Promise<void> {
    [this.selected, this.picture] = [name, null];
    this.changed();
    if (name === null) return;
    const { version } = this.listed;
    const picture = await this.server.ask(this.file.path(), { kind: 'picture', version, name }).catch(messageOf);
    if (this.selected !== name) return;
    this.picture = picture;
    this.changed();
  }

  private async reportingFailure(work: () => Promise<void>): Promise<boolean> {
    try {
      await work();
      return true;
    } catch (error) {
      this.failure = messageOf(error);
      this.changed();
      return false;
    }
  }
}
