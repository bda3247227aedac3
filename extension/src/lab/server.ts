import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';

import type { Mirror, Order, SavedStill } from './exchange';
import type { Answers, Dismiss, FileQuestion, Overview, Refused } from './messages';

const ABSENT = "nbnn's server extension does not answer. If nbnn was just installed, restart the Jupyter server.";

/** The routes of nbnn/server/handlers.py. Each fault is thrown as an Error for the user to read. */
export class Server {
  private orders: Promise<unknown> = Promise.resolve();

  constructor(private readonly settings: ServerConnection.ISettings) {}

  async ask<Question extends FileQuestion>(path: string, question: Question): Promise<Answers[Question['kind']]> {
    const answer = await this.request<Answers[Question['kind']] | Refused>(`files/${URLExt.encodeParts(path)}`, question);
    if (answer.kind === 'refused') throw new Error(answer.message);
    return answer;
  }

  overview(): Promise<Overview> {
    return this.request('runs');
  }

  still(address: string): Promise<SavedStill | null> {
    return this.request(`stills/${address}`);
  }

  mirror(address: string): Promise<Mirror | null> {
    return this.request(`mirrors/${address}`, undefined, withBytes);
  }

  /** One after another, so that Pause and then Resume arrive in that order. */
  order(mailbox: string, order: Order | Dismiss): Promise<unknown> {
    const send = () => this.request(`orders/${mailbox}`, order);
    return (this.orders = this.orders.then(send, send));
  }

  private async request<Answer>(route: string, body?: object, revive?: typeof withBytes): Promise<Answer> {
    const init = body ? { method: 'POST', body: JSON.stringify(body) } : {};
    const url = `${URLExt.join(this.settings.baseUrl, 'nbnn')}/${route}`;
    const response = await ServerConnection.makeRequest(url, init, this.settings);
    if (!response.headers.get('Content-Type')?.includes('json')) throw new Error(ABSENT);
    if (!response.ok) throw await ServerConnection.ResponseError.create(response);
    return JSON.parse(await response.text(), revive) as Answer;
  }
}

function withBytes(_: string, value: unknown): unknown {
  if (!(value instanceof Object && 'base64' in value && typeof value.base64 === 'string')) return value;
  return new DataView(Uint8Array.from(atob(value.base64), (letter) => letter.charCodeAt(0)).buffer);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
