// A client of `drover serve` that holds every answer to the API's description.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import WebSocket from "ws";
import { eventually, root } from "./world.js";

export const description = JSON.parse(readFileSync(join(root, "src/drover/fronts/http/openapi.json"), "utf8"));
const ajv = addFormats(new Ajv({ strict: false })).addSchema(description, "api");

/** The operations that have succeeded. */
export const exercised = new Set();

function conform(value, ...pointer) {
  const validate = ajv.getSchema(`api#/${pointer.map((step) => encodeURIComponent(step.replaceAll("/", "~1"))).join("/")}`);
  assert.ok(validate, `the description has no ${pointer.join(" ")}`);
  assert.ok(validate(value), `${ajv.errorsText(validate.errors)} in ${JSON.stringify(value)}`);
  return value;
}

function check(method, path, body, answer, type) {
  if (answer.status >= 400) {
    assert.equal(type, "application/problem+json");
    return conform(answer.body, "components", "schemas", "Problem");
  }
  const fits = (shape) => new RegExp(`^${shape.replace(/{\w+}/g, "[^/]+")}$`).test(path.split("?")[0]);
  const operation = ["paths", Object.keys(description.paths).find(fits), method.toLowerCase()];
  if (typeof body === "object") conform(body, ...operation, "requestBody", "content", "application/json", "schema");
  conform(answer.body, ...operation, "responses", String(answer.status), "content", type.split(";")[0], "schema");
  exercised.add(description.paths[operation[1]][operation[2]].operationId);
}

export const token = "made-up-operator-token";

/** Starts a server on the world's state folder. */
export async function serve(world, args = [], env = { DROVER_TOKEN: token }) {
  const child = world.start(["serve", "--base-url", world.modelUrl, "--listen", "127.0.0.1:0", "--set", "server.drain=0.2", ...args], env);
  return Object.assign(new Client(await child.url(), token), { child });
}

/** Starts an endpoint whose quota resets in an hour, and gives the options that name it `spent`. */
export async function spentEndpoint() {
  const resets = Math.floor(Date.now() / 1000) + 3600;
  const headers = { "x-codex-primary-used-percent": 100, "x-codex-primary-window-minutes": 300, "x-codex-primary-reset-at": resets, connection: "close" };
  const server = http.createServer((request, response) =>
    request.resume().on("end", () => response.writeHead(429, headers).end(JSON.stringify({ error: { type: "usage_limit_reached", resets_at: resets } }))));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return { resets, options: ["--set", `endpoints.spent.url=http://127.0.0.1:${server.address().port}/v1`] };
}

export class Client {
  constructor(url, bearer) {
    this.url = url;
    this.headers = { authorization: `Bearer ${bearer}` };
  }

  async #open(method, path, body, headers) {
    const request = http.request(this.url, { method, path, headers: { ...this.headers, ...headers }, agent: false });
    const text = typeof body === "object" ? JSON.stringify(body) : (body ?? "");
    request.setHeader("content-length", Buffer.byteLength(text));
    request.end(text);
    const [response] = await once(request, "response");
    request.on("error", () => {});
    return response.setEncoding("utf8");
  }

  /** A path with no leading slash is below /v1/sessions/. A body that is text is sent as it is. */
  async call(method, path, body, headers) {
    path = path.startsWith("/") ? path : `/v1/sessions/${path}`;
    const response = await this.#open(method, path, body, headers);
    const text = (await response.toArray()).join("");
    const type = response.headers["content-type"];
    const answer = { status: response.statusCode, headers: response.headers, body: type.includes("json") ? JSON.parse(text) : text };
    check(method, path, body, answer, type);
    return answer;
  }

  /** The body of an answer that must be a success. */
  async ok(...request) {
    const { status, body } = await this.call(...request);
    assert.equal(status, 200, JSON.stringify(body));
    return body;
  }

  /** Such as "404 not_found". */
  async refusal(...request) {
    const { status, body } = await this.call(...request);
    return `${status} ${body.code}`;
  }

  /** Runs a turn to its end. */
  async turn(session, turn, prompt, more = {}) {
    await this.ok("PUT", `${session}/turns/${turn}`, { prompt, ...more });
    return this.ok("GET", `${session}/turns/${turn}?wait=90`);
  }

  /** The first entry of /v1/approvals or /v1/tool-calls, once there is one. */
  first(list) {
    return eventually(async () => Object.values(await this.ok("GET", `/v1/${list}`))[0][0]);
  }

  /** Reads a session's events into `events` until `ended`. */
  async follow(session, query = "", headers = {}) {
    const response = await this.#open("GET", `/v1/sessions/${session}/events${query}`, undefined, headers);
    assert.equal(response.statusCode, 200);
    const reader = { events: [], response, ended: new Promise((resolve) => response.on("close", resolve)) };
    let id;
    createInterface(response)
      .on("error", () => {})
      .on("line", (line) => {
        if (line.startsWith("id: ")) id = Number(line.slice(4));
        if (!line.startsWith("data: ") || !line.endsWith("}")) return;
        reader.events.push(conform(JSON.parse(line.slice(6)), "components", "schemas", "Event"));
        assert.equal(reader.events.at(-1).seq, id);
      });
    reader.until = (type, count = 1) => eventually(() => reader.events.filter((event) => event.type === type)[count - 1]);
    return reader;
  }

  async stored(session) {
    const reader = await this.follow(session, "?follow=false");
    await reader.ended;
    return reader.events;
  }

  async socket(protocols = [], options = { headers: this.headers }) {
    const socket = new WebSocket(`${this.url.replace("http", "ws")}/v1/ws`, protocols, options);
    const [answers, events, ended] = [new Map(), [], []];
    socket.on("message", (bytes) => {
      const message = conform(JSON.parse(bytes), "components", "schemas", "SocketMessage");
      if ("status" in message) answers.set(message.id, message);
      events.push(...(message.events ?? []));
      if (message.ended) ended.push(message.ended);
    });
    await once(socket, "open");
    socket.on("error", () => {});
    exercised.add("openSocket");
    let last = 0;
    const call = (method, path, body) => {
      const id = ++last;
      socket.send(JSON.stringify({ id, method, path: `/v1/sessions/${path}`, body }));
      return eventually(() => answers.get(id));
    };
    return { socket, answers, events, ended, call };
  }
}

export function assertGapless(events, first = 1) {
  assert.ok(events.length > 0);
  assert.deepEqual(events.map((event) => event.seq), events.map((_, index) => first + index));
}

export const weather = { name: "weather", input_schema: { type: "object", required: ["city"] } };
export const callWeather = { call: "weather", arguments: { city: "Oslo" } };
