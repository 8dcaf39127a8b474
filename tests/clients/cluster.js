// The parts of a cluster: NATS servers, workers, and a model that can keep a request waiting.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { eventually, inWorld } from "./world.js";

/** Runs `body` with a world and its cluster, which has no part yet. */
export const inCluster = (body) =>
  inWorld(async (world) => {
    const cluster = new Cluster(world);
    try {
      await body(cluster, world);
    } catch (error) {
      for (const child of cluster.children) console.error(`--- ${child.spawnargs.join(" ")}\n${child.errors.slice(-3000)}`);
      throw error;
    } finally {
      await cluster.end();
    }
  });

/** The process that does a worker's work. */
export const innerProcess = (worker) => Number(readFileSync(`/proc/${worker.pid}/task/${worker.pid}/children`, "utf8").match(/\d+/)[0]);

class Cluster {
  children = [];
  /** Each has the `worker`, its `body`, and whether it is still `open`. */
  requests = [];
  /** A request is answered once what this gives for it has settled. */
  delay = () => {};
  #model;
  #workers = 0;

  constructor(world) {
    this.world = world;
  }

  /** Starts another program than Drover, as `world.start` does. */
  spawn(command) {
    const child = spawn(command[0], command.slice(1), { env: { PATH: `${process.env.PATH}:/usr/sbin` } });
    child.errors = "";
    child.stderr.on("data", (bytes) => (child.errors += bytes));
    child.exited = once(child, "close");
    this.children.push(child);
    return child;
  }

  async nats(options = [], { name = "nats", prefix = [] } = {}) {
    const server = this.spawn([...prefix, "nats-server", "-js", "-sd", join(this.world.dir, name), "-n", name, "-a", "127.0.0.1", "-p", "-1", ...options]);
    await eventually(() => server.errors.includes("Server is ready") || server.exitCode !== null);
    server.url = `nats://${server.errors.match(/client connections on (\S+)/)[1]}`;
    this.url ??= server.url;
    return server;
  }

  /** Starts the world's model's proxy, on which each worker has a path of its own. */
  async model(host = "127.0.0.1") {
    this.#model = http.createServer(async (incoming, response) => {
      const [, worker, ...path] = incoming.url.split("/");
      const request = { worker, body: await text(incoming).catch(() => ""), open: true };
      response.on("close", () => (request.open = false));
      this.requests.push(request);
      await this.delay(request);
      const onward = http.request(`${this.world.modelUrl}/${path.join("/")}`, { method: incoming.method, headers: { "content-type": "application/json" } });
      onward.on("response", (answer) => answer.on("error", () => response.destroy()).pipe(response.writeHead(answer.statusCode, answer.headers)));
      onward.on("error", () => response.destroy()).end(request.body);
    });
    await once(this.#model.listen(0, host), "listening");
    this.modelUrl = `http://${host}:${this.#model.address().port}`;
  }

  /** It has its `name` in the model's requests, and counts its `starts`. */
  async worker(options = [], { prefix = [], env = {} } = {}) {
    const name = `w${++this.#workers}`;
    const model = this.modelUrl ? `${this.modelUrl}/${name}` : this.world.modelUrl;
    const usual = this.world.command;
    this.world.command = [...prefix, ...usual];
    const worker = this.world.start(["worker", "--nats", this.url, "--base-url", model, "--state-dir", join(this.world.dir, name), "--set", "limits.spares=0", "--set", "cluster.drain=0.2", ...options], env);
    this.world.command = usual;
    this.children.push(Object.assign(worker, { name, starts: 0 }));
    worker.stdout.on("data", (bytes) => (worker.starts += String(bytes).match(/is ready/g).length));
    await eventually(() => worker.starts > 0 || worker.exitCode !== null);
    if (worker.starts === 0) throw new Error(worker.errors);
    return worker;
  }

  async end() {
    for (const child of this.children.reverse()) {
      child.kill("SIGCONT");
      child.kill("SIGTERM");
      await child.exited;
    }
    this.#model?.close().closeAllConnections();
  }
}
