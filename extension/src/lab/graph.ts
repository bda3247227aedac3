/** The tab of a model's file: the graph widget's own front end, with the server in place of a kernel. */

import { button } from '../dom';
import { graphCard } from '../graph/card';
import { type GraphState, GraphStore } from '../graph/store';
import { Kernel } from '../kernel';
import type { Command, Outcome, Reply, Request } from '../messages';
import type { OpenFile } from './documents';
import type { Drawn } from './messages';
import { messageOf, type Server } from './server';

type Listener = (...details: never[]) => void;

/** As much of a widget's model as the graph uses. */
class ServedModel {
  drawn!: Drawn;
  private readonly viewer = Math.random().toString(36);
  private readonly listeners: [string, Listener][] = [];
  private shapes: Record<string, string> = {};

  constructor(
    private readonly server: Server,
    private readonly file: OpenFile,
  ) {}

  get<Key extends keyof GraphState>(key: Key): GraphState[Key] {
    return this.drawn.state[key];
  }

  on(event: string, listener: Listener): void {
    this.listeners.push([event, listener]);
  }

  send({ ticket, command }: Request): void {
    const reply = (outcome: Outcome) => {
      this.emit('change:status');
      this.emit('msg:custom', { kind: 'reply', ticket, outcome }, []);
    };
    this.draw(command).then(reply, (error: unknown) => reply({ kind: 'failed', message: messageOf(error) }));
  }

  async draw(command: Command | null): Promise<Outcome> {
    const { viewer, shapes } = this;
    this.drawn = await this.server.ask(this.file.path(), { kind: 'draw', viewer, shapes, command });
    if (command?.kind === 'set_shapes' && !this.get('status').shapeless.length) this.shapes = command.shapes;
    return this.drawn.outcome;
  }

  private emit(event: string, ...details: [Reply, DataView[]] | []): void {
    for (const [name, listener] of this.listeners) if (name === event) listener(...(details as never[]));
  }
}

export async function graphViewer(server: Server, file: OpenFile, open: (code: string) => void): Promise<HTMLElement> {
  const model = new ServedModel(server, file);
  await model.draw(null);
  const buttons = [file.reloadButton(), button('Open in notebook', () => open(model.drawn.code), 'nbnn-primary')];
  return graphCard(new GraphStore(model, new Kernel(model)), { buttons }, file.signal);
}
