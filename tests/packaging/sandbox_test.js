// `drover template` and the sandbox examples' shared logic, on a Debian that has only curl added.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { createHmac, randomInt } from "node:crypto";
import { once } from "node:events";
import { createReadStream, existsSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { promisify } from "node:util";
import { built, eventually, inWorld, script } from "../clients/world.js";
import { Debian, packaged, run } from "./debian.js";

/** A sandbox, with its provider's API and the operator's downloads on one server. */
class Provider {
  debian = new Debian("curl");
  home = join(this.debian.root, "home/user");
  files = { drover: packaged("drover-*.tar.gz"), codex: packaged("openai-codex-*.tgz"), other: import.meta.filename };
  downloads = [];
  started = [];
  #server = http.createServer(async (request, response) => {
    if (request.method === "GET") {
      const name = request.url.match(/\w+/)[0];
      this.downloads.push(name);
      return this.files[name] ? createReadStream(this.files[name]).pipe(response) : response.writeHead(404).end();
    }
    const { script, input } = await json(request);
    const running = this.run(script);
    running.child.stdin.end(input);
    if (input) this.started.push({ child: running.child, ended: running.catch(() => {}) });
    else await running.catch((error) => response.writeHead(500).write(error.stderr));
    response.end();
  });

  async listen() {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${this.#server.address().port}`;
    return this;
  }

  run(script) {
    const [program, ...args] = this.debian.asUser(script, { network: true });
    return promisify(execFile)(program, args);
  }

  /** The URLs hold what a shell would obey. */
  template(drover = "drover", codex = "codex") {
    const url = (name) => `${this.url}/${name}?a='$(id)'&b=;`;
    return run([built("drover"), "template", "--drover-url", url(drover), "--drover-file", this.files.drover, "--codex-url", url(codex)]);
  }

  async killBridge() {
    const { child, ended } = this.started.at(-1) ?? {};
    child?.kill("SIGKILL");
    await ended;
  }

  async [Symbol.asyncDispose]() {
    await this.killBridge();
    this.#server.close().closeAllConnections();
    this.debian[Symbol.dispose]();
  }
}

test("a sandbox is prepared once, and its turn outlives the host and the bridge", inWorld(async (world) => {
  await using provider = await new Provider().listen();
  const { home } = provider;

  await assert.rejects(provider.run(provider.template("missing")), { code: 1, stderr: /cannot download Drover/ });
  await assert.rejects(provider.run(provider.template("other")), { code: 1, stderr: /tarball has the SHA-512/ });
  assert.deepEqual(readdirSync(join(home, ".local/libexec/drover-releases")), []);
  await assert.rejects(provider.run(provider.template("drover", "other")), { code: 1, stderr: /is not the package of Codex/ });
  assert.ok(!existsSync(join(home, ".local/bin/drover")));

  const address = `127.${randomInt(1, 255)}.${randomInt(255)}.${randomInt(1, 255)}`;
  const secret = "made-up-shared-secret";
  function host(args, env = {}) {
    const child = spawn(process.execPath, [join(import.meta.dirname, "local_host.js"), ...args], {
      env: { ...world.env, PROVIDER_URL: provider.url, SANDBOX_ADDRESS: address, DROVER_SECRET: secret, OPENAI_BASE_URL: world.modelUrl, ...env },
      timeout: 300_000,
    });
    const state = { child, events: [], errors: "", exited: once(child, "close").then(([code]) => code) };
    createInterface(child.stdout).on("line", (line) => state.events.push(JSON.parse(line)));
    child.stderr.on("data", (bytes) => (state.errors += bytes));
    state.until = (type) => eventually(() => (assert.equal(child.exitCode, null, state.errors), state.events.some((event) => event.type === type)), 280);
    return state;
  }

  // The model hangs in the second step, the first time that it is asked.
  const prompt = script({ run: "echo once >> log" }, { say: "Done.", times: 2, hang: "once" });
  writeFileSync(join(world.dir, "install.sh"), provider.template());
  provider.downloads.length = 0;
  const first = host(["start", join(world.dir, "install.sh"), prompt]);
  await first.until("text.delta").finally(() => first.child.kill("SIGKILL"));
  await first.exited;
  assert.deepEqual(provider.downloads, ["codex"]);

  assert.equal((await provider.run(provider.template())).stdout, "/home/user/.local/bin/drover\n");
  assert.deepEqual(provider.downloads, ["codex"]);

  const stranger = host(["resume", "box-1"], { DROVER_SECRET: "another" });
  assert.equal(await stranger.exited, 1);
  assert.match(stranger.errors, /401/);
  const authorization = `Bearer ${createHmac("sha256", secret).update("box-1").digest("hex")}`;
  const turn = await fetch(`http://${address}:7411/v1/sessions/main/turns/1`, { headers: { authorization } });
  assert.equal((await turn.json()).status, "running");

  // A second host joins the same bridge, and keeps its place while a third replaces that.
  const second = host(["resume", "box-1", String(first.events.at(-1).seq - 1)]);
  await eventually(() => second.events.length > 0);
  assert.equal(provider.started.length, 1);
  await provider.killBridge();
  await eventually(() => fetch(`http://${address}:7411/healthz`).then(() => false, () => true));
  const third = host(["resume", "box-1"]);
  assert.equal(await third.exited, 0, third.errors);
  assert.equal(await second.exited, 0, second.errors);
  assert.deepEqual([...first.events.slice(0, -1), ...second.events], third.events);
  assert.match(third.events.at(-1).text, /^Done\./);
  const late = host(["resume", "box-1", String(third.events.at(-1).seq)]);
  assert.equal(await late.exited, 0, late.errors);
  assert.deepEqual(late.events, []);
  assert.equal(readFileSync(join(home, "workspace/log"), "utf8"), "once\n");
}));
