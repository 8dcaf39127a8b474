// Drover's server as the bridge into a sandbox, whoever provides that.
import { createHmac } from "node:crypto";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";

export const port = 7411;

export interface Sandbox {
  id: string;
  /** The address to listen on inside it, and how that is reached from here. */
  host: string;
  url: string;
  headers: Record<string, string>;
  /** Runs a shell script to its end. Throws if it fails. */
  run(script: string): Promise<void>;
  /** Starts one that outlives this program, with `input` on its stdin. */
  start(script: string, input: string): Promise<void>;
}

export interface Event {
  seq: number;
  type: string;
  status?: string;
}

/** An answer that trying again would not change. */
class Refusal extends Error {}

const quoted = (text: string) => `'${text.replaceAll("'", String.raw`'\''`)}'`;

async function persist<T>(work: () => Promise<T>): Promise<T> {
  const end = Date.now() + 90_000;
  for (;;) {
    try {
      return await work();
    } catch (error) {
      if (error instanceof Refusal || Date.now() > end) throw error;
      await sleep(250);
    }
  }
}

export class Bridge {
  readonly #sandbox: Sandbox;
  readonly #token: string;

  /** Any host with `secret` gets the same token, and the sandbox never sees the secret. */
  constructor(sandbox: Sandbox, secret: string) {
    this.#sandbox = sandbox;
    this.#token = createHmac("sha256", secret).update(sandbox.id).digest("hex");
  }

  /** Starts the server unless it runs. A new one takes up the turns that the last one left. */
  async start(key: string, baseUrl?: string): Promise<void> {
    const isUp = () => this.#call("GET", "/healthz");
    if (await isUp().catch(() => false)) return;
    // The provider's proxy chooses the Host header.
    const options = ["--sandbox=external", "--secrets-stdin", "--idle-exit=600", "--plain-http", "--set=server.hosts=*"];
    options.push(`--listen=${this.#sandbox.host}:${port}`, ...(baseUrl ? [`--base-url=${baseUrl}`] : []));
    await this.#sandbox.start(
      `mkdir -p ~/workspace && cd ~/workspace && exec ~/.local/bin/drover serve ${options.map(quoted).join(" ")} >>~/drover.log 2>&1`,
      JSON.stringify({ DROVER_TOKEN: this.#token, OPENAI_API_KEY: key }) + "\n",
    );
    await persist(isUp).catch((cause: unknown) => {
      throw new Error("The bridge did not start; see ~/drover.log in the sandbox", { cause });
    });
  }

  /** The ids are ours, so a request whose answer is lost can be sent again. */
  async submit(session: string, turn: string, prompt: string): Promise<void> {
    const path = `/v1/sessions/${encodeURIComponent(session)}`;
    await persist(() => this.#call("PUT", path, {}));
    await persist(() => this.#call("PUT", `${path}/turns/${encodeURIComponent(turn)}`, { prompt }));
  }

  /** Each event behind `after` once, across lost connections. */
  async *events(session: string, after: number): AsyncGenerator<Event> {
    for (;;) {
      const body = await persist(() => this.#call("GET", `/v1/sessions/${encodeURIComponent(session)}/events?after=${after}`));
      const input = Readable.from(body);
      try {
        for await (const line of createInterface(input)) {
          if (!line.startsWith("data:")) continue;
          const event = JSON.parse(line.slice(5)) as Event;
          after = event.seq;
          yield event;
        }
      } catch {
        // The stream broke, perhaps within a line. The next one starts behind the last whole event.
      } finally {
        input.destroy();
      }
      await sleep(250);
    }
  }

  async #call(method: string, path: string, body?: object): Promise<ReadableStream<Uint8Array>> {
    const headers = { ...this.#sandbox.headers, Authorization: `Bearer ${this.#token}` };
    const response = await fetch(this.#sandbox.url + path, { method, headers, body: JSON.stringify(body), redirect: "error" });
    if (response.ok && response.body) return response.body;
    const message = `${method} ${path}: ${response.status} ${await response.text()}`;
    throw response.status >= 500 || response.status === 429 ? new Error(message) : new Refusal(message);
  }
}
