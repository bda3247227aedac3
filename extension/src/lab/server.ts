import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';

import type { Order, SavedStill } from './exchange';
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

  /** One after another, so that Pause and then Resume arrive in that order. */
  order(mailbox: string, order: Order | Dismiss): Promise<unknown> {
    const send = () => this.request(`orders/${mailbox}`, order);
    return (this.orders = this.orders.then(send, send));
  }

  private async request<Answer>(route: string, body?: object): Promise<Answer> {
    const init = body ? { method: 'POST', body: JSON.stringify(body) } : {};
    const url = `${URLExt.join(this.settings.baseUrl, 'nbnn')}/${route}`;
    const response = await ServerConnection.makeRequest(url, init, this.settings);
    if (!response.headers.get('Content-Type')?.includes('json')) throw new Error(ABSENT);
    if (!response.ok) throw await ServerConnection.ResponseError.create(response);
    return (await response.json()) as Answer;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
