// The SDK's client on `drover acp`, with every line that the agent writes held against the SDK's schema.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { PassThrough, Readable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk/unstable";
import Ajv from "ajv/dist/2020.js";
import { inWorld, root } from "./world.js";

const ajv = new Ajv({ strict: false, validateFormats: false });

/** The validators of one schema, by such names as `session/new Response`. */
function validatorsOf(file) {
  const { $defs } = JSON.parse(readFileSync(join(root, "node_modules/@agentclientprotocol/sdk/schema/v1", file)));
  ajv.addSchema({ $defs }, file);
  const names = new Map([["Error", "Error"]]);
  for (const [name, definition] of Object.entries($defs)) {
    if (definition["x-method"])
      names.set(`${definition["x-method"]} ${/(Request|Response|Notification)$/.exec(name)?.[0]}`, name);
  }
  return (key) => names.has(key) && ajv.getSchema(`${file}#/$defs/${names.get(key)}`);
}

/** Forks and a prompt's usage are in the unstable one alone. */
const schemas = ["schema.json", "schema.unstable.json"].map(validatorsOf);
const extensions = ["_session/steering Response", "session/set_model Response"];

/** Throws unless an agent may send `message`. `method` is that of the request that it answers. */
export function validate(message, method) {
  assert.equal(message.jsonrpc, "2.0");
  const [key, value] = message.method
    ? [`${message.method} ${"id" in message ? "Request" : "Notification"}`, message.params]
    : message.error
      ? ["Error", message.error]
      : [`${method} Response`, message.result];
  const validators = schemas.map((find) => find(key)).filter(Boolean);
  assert.ok(validators.length > 0 || extensions.includes(key), `no schema has ${key}`);
  for (const fits of validators) assert.ok(fits(value), `${JSON.stringify(message)}: ${ajv.errorsText(fits.errors)}`);
}

export const zed = { session: { notices: {} }, _meta: { terminal_output: true } };
export const text = (words) => ({ type: "text", text: words });
export const pick = (optionId) => ({ outcome: { outcome: "selected", optionId } });

class Client {
  /** All that the agent has written, in order. */
  messages = [];
  faults = [];
  permissions = [];
  answer = () => pick("reject_once");
  #methods = new Map();

  constructor(world, args, env) {
    this.world = world;
    this.process = world.start(["acp", ...args], env);
    this.process.stdin.on("error", () => {});
    const toSdk = new PassThrough();
    this.lines = createInterface(this.process.stdout)
      .on("line", (line) => {
        this.#check(line);
        toSdk.write(`${line}\n`);
      })
      .on("close", () => toSdk.end());
    const output = new WritableStream({ write: (bytes) => this.write(Buffer.from(bytes).toString()) });
    this.agent = acp
      .client()
      .onRequest("session/request_permission", ({ params }) => (this.permissions.push(params), this.answer(params)))
      .onNotification("session/update", () => {})
      .connect(acp.ndJsonStream(output, Readable.toWeb(toSdk))).agent;
  }

  write(line) {
    const [, id, method] = /"id":(\d+),"method":"(.*?)"/.exec(line) ?? [];
    this.#methods.set(Number(id), method);
    this.process.stdin.write(line);
  }

  #check(line) {
    try {
      const message = JSON.parse(line);
      this.messages.push(message);
      validate(message, this.#methods.get(message.id));
    } catch (error) {
      this.faults.push(error.message);
    }
  }

  call = (method, params = {}) => this.agent.request(method, params);

  /** Sends a request that opens a session, and gives the session with the answer's fields. */
  async open(method = "session/new", params = {}) {
    const opened = await this.call(method, { cwd: this.world.workspace, mcpServers: [], ...params });
    return Object.assign(new Session(this, opened.sessionId ?? params.sessionId), opened);
  }

  async exit() {
    this.process.stdin.end();
    assert.equal(await this.process.exited, 0, this.process.errors);
  }
}

class Session {
  constructor(client, id) {
    this.client = client;
    this.id = id;
  }

  call = (method, params) => this.client.call(method, { sessionId: this.id, ...params });
  cancel = () => this.client.agent.notify("session/cancel", { sessionId: this.id });
  set = (configId, value) => this.call("session/set_config_option", { configId, value });

  /** Its updates of one kind, among `messages`. */
  updates(kind, messages = this.client.messages) {
    return messages
      .filter(({ params }) => params?.sessionId === this.id && params.update?.sessionUpdate === kind)
      .map(({ params }) => params.update);
  }

  said = (messages) =>
    this.updates("agent_message_chunk", messages)
      .map(({ content }) => content.text)
      .join("");

  /** Gives the answer, with what the agent `said` meanwhile. */
  async prompt(...blocks) {
    const from = this.client.messages.length;
    const prompt = blocks.map((block) => (typeof block === "string" ? text(block) : block));
    return { ...(await this.call("session/prompt", { prompt })), said: this.said(this.client.messages.slice(from)) };
  }
}

/** Runs `body(connect, world)`, and fails if any agent wrote what is not ACP. */
export const withAgents = (body) =>
  inWorld(async (world) => {
    const clients = [];
    const connect = async ({ args = [], env, capabilities = zed, url = world.modelUrl } = {}) => {
      const client = new Client(world, [...(url ? ["--base-url", url] : []), ...args], env);
      clients.push(client);
      client.introduction = await client.call("initialize", { protocolVersion: 1, clientCapabilities: capabilities });
      return client;
    };
    await body(connect, world);
    assert.deepEqual(
      clients.flatMap(({ faults }) => faults),
      [],
    );
  });
