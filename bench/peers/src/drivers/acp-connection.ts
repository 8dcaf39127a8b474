import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";

interface Message {
  id?: number | string;
  method?: string;
  params?: unknown;
  result?: unknown;
  error?: unknown;
}

/** The client end of ACP's JSON-RPC, without a library or validation, so that it adds little to the agent's cost. */
export class AcpConnection {
  readonly #toAgent: Writable;
  readonly #onNotification: (method: string, params: unknown) => void;
  readonly #pending = new Map<Message["id"], (reply: Message) => void>();
  #nextId = 0;

  constructor(fromAgent: Readable, toAgent: Writable, onNotification: (method: string, params: unknown) => void) {
    this.#toAgent = toAgent;
    this.#onNotification = onNotification;
    createInterface({ input: fromAgent })
      .on("line", (line) => {
        this.#receive(JSON.parse(line) as Message);
      })
      .on("close", () => {
        for (const settle of this.#pending.values()) settle({ error: "the agent exited" });
      });
  }

  async request<Result>(method: string, params: object): Promise<Result> {
    const id = this.#nextId++;
    const reply = await new Promise<Message>((settle) => {
      this.#pending.set(id, settle);
      this.#send({ id, method, params });
    });
    this.#pending.delete(id);
    if (reply.error !== undefined) throw new Error(`${method} failed: ${JSON.stringify(reply.error)}`);
    return reply.result as Result;
  }

  #receive(message: Message): void {
    const { id, method, params } = message;
    if (method === undefined) this.#pending.get(id)?.(message);
    else if (id === undefined) this.#onNotification(method, params);
    else this.#send({ id, error: { code: -32601, message: "Method not found" } });
  }

  #send(message: Message): void {
    this.#toAgent.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  }
}
