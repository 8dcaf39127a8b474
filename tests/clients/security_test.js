import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, renameSync, statSync, symlinkSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import WebSocket from "ws";
import { watchModel } from "./acp_fixtures.js";
import { Client, serve, token } from "./server.js";
import { eventually, inWorld, script } from "./world.js";

/** Writes bytes to the server. `closed` gives all that it answered. */
async function raw(api, bytes) {
  const socket = connect(new URL(api.url).port, "127.0.0.1").setEncoding("utf8");
  await once(socket, "connect");
  let answer = "";
  socket.on("data", (text) => (answer += text)).on("error", () => {});
  socket.write(bytes);
  return { socket, answer: () => answer, closed: new Promise((resolve) => socket.on("close", () => resolve(answer))) };
}

const head = (line, more = "") => `${line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer ${token}\r\n${more}\r\n`;

test("a stored token is private, and every route but two needs it", inWorld(async (world) => {
  const { url } = await serve(world, ["--set", 'server.hosts=["*.example.test"]', "--set", "server.origins=https://app.test"], {});
  const file = join(world.state, "token");
  assert.equal(statSync(file).mode & 0o777, 0o600);
  const stored = readFileSync(file, "utf8").trim();
  for (const wrong of ["", stored.slice(1), `${stored}0`]) {
    for (const path of ["/v1/sessions", "/v1/ws", "/metrics", "/openapi.json", "/dashboard/../openapi.json", "/other"])
      assert.equal(await new Client(url, wrong).refusal("GET", path), "401 unauthorized");
  }
  const api = new Client(url, stored);
  for (const headers of [{ host: "evil.test" }, { host: "localhost.evil.test" }, { origin: "http://evil.test" }, { origin: "null" }])
    assert.equal(await api.refusal("GET", "/v1/sessions", undefined, headers), "403 forbidden");
  await assert.rejects(api.socket([], { headers: api.headers, origin: "http://evil.test" }), /403/);
  for (const headers of [{ host: "a.example.test" }, { origin: url }]) await api.ok("GET", "/v1/sessions", undefined, headers);
  const { headers } = await api.call("GET", "/v1/sessions", undefined, { origin: "https://app.test" });
  assert.equal(headers["access-control-allow-origin"], "https://app.test");
}));

test("in a sandbox, secrets come on stdin and the token derives from the sandbox's id", inWorld(async (world) => {
  delete world.env.OPENAI_API_KEY;
  const child = world.start(["serve", "--base-url", world.modelUrl, "--listen", "127.0.0.1:0", "--sandbox", "external", "--sandbox-id", "box-7", "--secrets-stdin", "--set", "pass_env=*"]);
  child.stdin.write(`${JSON.stringify({ DROVER_SECRET: "made-up-shared-1", OPENAI_API_KEY: "sk-made-up-on-stdin" })}\r\n`);
  const api = new Client(await child.url(), createHmac("sha256", "made-up-shared-1").update("box-7").digest("hex"));
  await api.ok("PUT", "s");
  const { text } = await api.turn("s", "t", script({ run: `env; tr '\\0' '\\n' < /proc/${child.pid}/environ` }));
  assert.match(text, /HOME=/);
  assert.doesNotMatch(text, /made-up|redacted/);
  assert.equal(existsSync(join(world.state, "token")), false);
}));

test("a key from stdin reaches `codex exec`, and none of its commands or files", inWorld(async (world) => {
  delete world.env.OPENAI_API_KEY;
  // Root could read the server's memory.
  if (process.getuid() === 0) world.command.unshift("setpriv", "--bounding-set=-sys_ptrace");
  const [key, model] = ["sk-made-up-on-stdin", await watchModel(world)];
  const child = world.start(["serve", "--base-url", model.url, "--listen", "127.0.0.1:0", "--sandbox", "external", "--secrets-stdin", "--set", "session.backend=exec"]);
  child.stdin.write(`${JSON.stringify({ DROVER_TOKEN: token, OPENAI_API_KEY: key })}\n`);
  const api = new Client(await child.url(), token);
  await api.ok("PUT", "s");
  assert.equal((await api.turn("s", "a", "one")).text, "Scripted answer 1 to: one");
  const look = `{ env; cat ${world.state}/homes/*/config.toml /proc/$PPID/environ /proc/$PPID/cmdline; ls -l /proc/${child.pid}/fd/0; } > seen 2>&1`;
  assert.equal((await api.turn("s", "b", script({ run: look }))).status, "completed");
  const seen = readFileSync(join(world.workspace, "seen"), "utf8");
  assert.match(seen, /\0exec\0[^]*\0resume\0[^]*Permission denied/);
  assert.doesNotMatch(seen, /made-up/);
  assert.deepEqual(model.requests.map(({ headers }) => headers.authorization), Array(3).fill(`Bearer ${key}`));
  assert.throws(() => world.run("grep", ["-r", key, world.state]), { status: 1 });
}));

test("tenants see only their own sessions, and share no host", inWorld(async (world) => {
  const own = join(world.workspace, "b");
  mkdirSync(own);
  const operator = await serve(world, ["--set", `server.tenants={a={token_env="A"}, b={token_env="B", workspace_roots=["${own}"]}}`], { DROVER_TOKEN: token, A: "token-a", B: "token-b" });
  const [a, b] = [new Client(operator.url, "token-a"), new Client(operator.url, "token-b")];
  await a.ok("PUT", "s", { group: "g", approvals: { default: "ask" } });
  await a.ok("PUT", "s/turns/t", { prompt: script({ run: "true" }) });
  const approval = await a.first("approvals");
  assert.equal(approval.session, "s");
  for (const other of [b, operator]) {
    for (const path of ["s", "s/events", "s/turns/t", "s/messages", "s/tree"]) assert.equal(await other.refusal("GET", path), "404 not_found");
    assert.equal(await other.refusal("GET", "a@s"), "400 invalid_input");
    assert.equal(await other.refusal("PUT", `s/approvals/${approval.id}`, { decision: "allow" }), "404 not_found");
    await other.ok("DELETE", "s");
    for (const path of ["sessions", "sessions?prefix=a@", "sessions?state=waiting", "approvals"]) assert.deepEqual(Object.values(await other.ok("GET", `/v1/${path}`))[0], []);
    assert.equal((await other.ok("GET", "/v1/fleet")).sessions.waiting, 0);
    await other.ok("PUT", "s", { group: "g" });
    assert.equal((await other.turn("s", "t", "mine")).text, "Scripted answer 1 to: mine");
    assert.equal(await other.refusal("POST", "s/fork", '{"id": "a@f"}'), "400 invalid_input");
  }
  const hosts = await Promise.all([a, b, operator].map(async (api) => (await api.ok("GET", "/v1/tree")).children[0].children.map(({ name }) => name)));
  assert.deepEqual([hosts.flat().length, new Set(hosts.flat()).size], [3, 3]);
  assert.equal((await a.ok("GET", "s")).state, "waiting");
  assert.equal((await b.ok("GET", "s")).settings.cwd, own);
  assert.equal(await b.refusal("PUT", "x", { cwd: world.workspace }), "403 forbidden");
  assert.equal(await a.refusal("GET", "/metrics"), "403 forbidden");
}));

test("a request stays within the operator's bounds", inWorld(async (world) => {
  for (const folder of ["sub", ".git"]) mkdirSync(join(world.workspace, folder));
  symlinkSync(world.env.HOME, join(world.workspace, "link"));
  const options = ["--set", `endpoints.other.url=${world.modelUrl}`];
  const api = await serve(world, [...options, "--set", "server.endpoints=default"]);
  await api.ok("PUT", "s", { cwd: "sub" });
  const liberties = [{ network: true }, { git: "read" }, { env: { A: "b" } }, { config: { notify: ["id"] } }, { mcp_servers: { m: { command: ["id"] } } }, { endpoint: "other" }, { sandbox: "full-access" }];
  const outside = [{ cwd: ".." }, { cwd: "link" }, { cwd: "/none" }, { cwd: "~" }, { cwd: ".git" }, { writable_roots: [world.env.HOME] }];
  for (const settings of [...liberties, ...outside, { sandbox: "external" }]) {
    assert.equal(await api.refusal("PUT", "x", settings), "403 forbidden", JSON.stringify(settings));
    assert.equal(await api.refusal("PATCH", "s", settings), "403 forbidden");
  }
  assert.equal(await api.refusal("PUT", "x", { git: "push" }), "403 forbidden");

  const escalation = script({ call: "exec_command", arguments: { cmd: "touch ../../out", sandbox_permissions: "require_escalated", justification: "why" } });
  assert.equal((await api.turn("s", "a", escalation)).status, "completed");
  assert.equal((await api.stored("s")).find(({ type }) => type === "approval.resolved").by, "policy");
  assert.equal(existsSync(join(world.dir, "out")), false);

  await api.ok("POST", "s/stop");
  renameSync(join(world.workspace, "link"), join(world.workspace, "sub-link"));
  renameSync(join(world.workspace, "sub"), join(world.workspace, "moved"));
  renameSync(join(world.workspace, "sub-link"), join(world.workspace, "sub"));
  assert.match((await api.turn("s", "b", script({ run: "touch planted" }))).error.message, /has become a link/);

  const wide = await serve(world, [...options, "--set", "server.max_sandbox=full-access", "--set", 'server.allow=["env", "config", "stdio-mcp"]']);
  for (const [index, settings] of liberties.entries()) await wide.ok("PUT", `w${index}`, settings);
  wide.child.kill("SIGTERM");
  await wide.child.exited;
  assert.equal(await api.refusal("PUT", "w6/turns/t", { prompt: "stored wider than this server allows" }), "403 forbidden");
}));

test("a request chooses only among the launchers that the operator has opened", inWorld(async (world) => {
  const options = ["--set", "session.launcher=bubblewrap", "--set", 'launchers.far={"kind":"command","command":["false"]}'];
  const api = await serve(world, [...options, "--sandbox", "external"]);
  await api.ok("PUT", "s");
  assert.match((await api.turn("s", "t", script({ run: "echo $HOME" }))).text, /\/drover\/home/);
  for (const launcher of ["local", "far", "other"]) {
    assert.equal(await api.refusal("PUT", "x", { launcher }), "403 forbidden");
    assert.equal(await api.refusal("PATCH", "s", { launcher }), "403 forbidden");
  }
  assert.equal(await api.refusal("PUT", "x", { launchers: { bubblewrap: { kind: "local" } } }), "400 invalid_input");

  const wide = await serve(world, [...options, "--set", 'server.launchers=["local", "far"]']);
  assert.equal((await wide.ok("PUT", "l", { launcher: "local" })).settings.launcher, "local");
  await wide.ok("PUT", "f", { launcher: "far", cwd: "only-there" });
  // A link of this machine says nothing about the far side.
  symlinkSync(world.workspace, join(world.dir, "way-in"));
  assert.equal(await wide.refusal("PUT", "x", { launcher: "far", cwd: join(world.dir, "way-in") }), "403 forbidden");
  wide.child.kill("SIGTERM");
  await wide.child.exited;
  assert.equal(await api.refusal("PUT", "l/turns/t", { prompt: "stored wider than this server allows" }), "403 forbidden");
}));

test("no request gets to write Codex's installation", inWorld(async (world) => {
  const data = join(world.env.XDG_DATA_HOME, "drover-codex");
  const api = await serve(world, ["--set", `server.workspace_roots=["${world.workspace}", "${world.env.XDG_DATA_HOME}"]`]);
  for (const settings of [{ cwd: data }, { writable_roots: [join(data, "kits")] }]) assert.equal(await api.refusal("PUT", "s", settings), "403 forbidden");
}));

test("a WebSocket that does not read cannot pile up answers", inWorld(async (world) => {
  const api = await serve(world);
  await api.ok("PUT", "s");
  await api.turn("s", "t", "x".repeat(500_000));
  const { socket, answers } = await api.socket();
  socket.pause();
  for (let id = 0; id < 100; id++) socket.send(JSON.stringify({ id, method: "GET", path: "/v1/sessions/s/turns/t" }));
  await api.ok("GET", "s");
  await api.ok("GET", "s");
  socket.resume();
  await eventually(() => answers.size === 100);
  assert.deepEqual(new Set([...answers.values()].map(({ status }) => status)), new Set([200, 429]));
}));

test("TLS works, and plain HTTP beyond loopback must be asked for", inWorld(async (world) => {
  const refused = world.start(["serve", "--offline", "--listen", "0.0.0.0:0"]);
  assert.equal(await refused.exited, 2);
  assert.match(refused.errors, /--plain-http/);

  world.run("sh", ["-c", "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ../key -out ../cert -subj /CN=t -addext subjectAltName=IP:127.0.0.1 2>&1"]);
  const api = await serve(world, ["--tls-cert", "../cert", "--tls-key", "../key"]);
  const { call, socket } = await api.socket([], { headers: api.headers, ca: readFileSync(join(world.dir, "cert")) });
  await call("PUT", "s");
  await call("PUT", "s/turns/t", { prompt: "x".repeat(300_000) });
  assert.equal((await call("GET", "s/turns/t?wait=90")).body.status, "completed");
  socket.close();
  await once(socket, "close");
  const events = world.run("curl", ["-sS", "--cacert", "../cert", "-H", `Authorization: Bearer ${token}`, `${api.url}/v1/sessions/s/events?follow=false`]);
  assert.match(events, /turn.finished.*\n\n$/);
}));

test("what is too large, too slow or too many is refused at once", inWorld(async (world) => {
  const limits = { max_body_bytes: 100_000, patience: 1, max_connections: 8, max_sessions: 2, max_turns: 2 };
  const api = await serve(world, Object.entries(limits).flatMap(([key, value]) => ["--set", `server.${key}=${value}`]));
  for (const [bytes, answer] of [
    [head("PUT /v1/sessions/s", "Content-Length: 100001\r\n"), /^HTTP\/1.1 413/],
    [`${head("PUT /v1/sessions/s", "Transfer-Encoding: chunked\r\n")}fffff\r\n`, /^HTTP\/1.1 413/],
    [head("GET /healthz", `X: ${"a".repeat(20_000)}\r\n`), /^HTTP\/1.1 431/],
    ["PUT /v1/sessions/s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n\r\n", /^HTTP\/1.1 401/],
    ["\x16\x03\x01 no HTTP\r\n\r\n", /^HTTP\/1.1 400/],
    ["GET /healthz HTTP/1.1\r\nHost: loc", /^$/],
    [`${head("PUT /v1/sessions/s", "Expect: 100-continue\r\nContent-Length: 9\r\n")}{`, /^HTTP\/1.1 100 Continue\r\n\r\n$/],
    [head("HEAD /healthz") + head("GET /healthz", "Connection: close\r\n"), /15\r\n\r\nHTTP\/1.1 200 .*"ok"}$/s],
  ]) assert.match(await (await raw(api, bytes)).closed, answer);
  const { socket } = await api.socket();
  socket.send("x".repeat(100_001));
  await eventually(() => socket.readyState === WebSocket.CLOSED);

  const bodies = await Promise.all([1, 2, 3, 4, 5].map(() => raw(api, head("PUT /v1/sessions/s", "Content-Length: 100000\r\n"))));
  assert.equal((await Promise.all(bodies.map(({ closed }) => closed))).filter((answer) => /^HTTP\/1.1 429.*Retry-After/s.test(answer)).length, 1);

  for (const id of ["a", "b"]) {
    await api.ok("PUT", id, { group: "g" });
    await api.ok("PUT", `${id}/turns/t`, { prompt: script({ hang: true }) });
  }
  assert.equal(await api.refusal("PUT", "a/turns/u", { prompt: "more" }), "429 overloaded");
  assert.equal(await api.refusal("PUT", "c"), "429 overloaded");
  await api.ok("POST", "b/stop");
  await eventually(async () => (await api.call("PUT", "c")).status === 200);

  for (let count = 0; count < 8; count++) (await raw(api, head("GET /v1/sessions/a/turns/t?wait=3600"))).socket.end();
  await eventually(async () => (await api.call("GET", "a")).status === 200);

  // Strangers who hold connections open keep nobody out.
  await Promise.all(Array.from({ length: 100 }, () => raw(api, "GET /")));
  const readers = await Promise.all(Array.from({ length: 8 }, () => eventually(() => api.follow("a").catch(() => null))));
  assert.equal(await api.refusal("GET", "a"), "429 overloaded");
  await api.ok("GET", "/healthz");
  readers[0].response.destroy();
  await eventually(async () => (await api.call("GET", "a")).status === 200);
}));
