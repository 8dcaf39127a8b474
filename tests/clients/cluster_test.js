// The fronts on one NATS server and real workers. cluster_faults_test.js has the failures.
import assert from "node:assert/strict";
import { createHash, generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { chromium } from "playwright-core";
import { read, running, User } from "./batches.js";
import { inCluster, innerProcess } from "./cluster.js";
import { assertGapless, callWeather, serve, spentEndpoint, token, weather } from "./server.js";
import { eventually, madeUpKey, script } from "./world.js";

async function front(cluster, options = []) {
  const api = await serve(cluster.world, ["--nats", cluster.url, ...options]);
  cluster.children.push(api.child);
  return api;
}

/** Gives all that has crossed the server since. */
async function tap(url) {
  const socket = connect(new URL(url).port, "127.0.0.1").setEncoding("latin1").unref().on("error", () => {});
  let heard = "";
  socket.on("data", (bytes) => {
    heard += bytes;
    if (bytes.includes("PING\r\n")) socket.write("PONG\r\n");
  });
  socket.write('CONNECT {"headers":true}\r\nSUB > 1\r\n');
  await eventually(() => heard.includes("+OK\r\n+OK"));
  return () => heard;
}

test("a batch waits for a worker, has the results of one machine, and shows NATS no key", inCluster(async (cluster, world) => {
  const user = new User(world);
  const heard = await tap((await cluster.nats()).url);
  const nats = ["--nats", cluster.url];
  const waiting = user.start([{ prompt: "never" }], nats);
  await eventually(() => waiting.errors.includes("no worker is running"));
  waiting.kill("SIGINT");
  assert.equal(JSON.parse(await user.finish(waiting, 130)).status, "interrupted");

  const tasks = [
    { id: "turns", prompts: ["one", "two"] },
    { id: "checked", prompt: running("echo made > made.txt"), check: "cat made.txt", env: { NOTE: "not-for-any-disk" } },
    { id: "schema", prompt: "p", output_schema: { type: "object", properties: { n: { type: "integer" } }, required: ["n"], additionalProperties: false } },
    { id: "key", prompt: script({ run: "echo sk-made-up-$(echo 0123456789)" }) },
    { id: "refused", prompt: script({ status: 400, body: "no" }) },
    { id: "large", prompt: "ü".repeat(600_000) },
  ];
  const there = user.batch(tasks, nats, { status: 1, env: { OPENAI_API_KEY: "" } });
  await cluster.worker(["--concurrency", "2"]);
  const essence = (results) => tasks.map(({ id }) => results[id]).map(({ id, status, answers, output, usage, error, passed }) => [id, status, id === "key" || answers, output, usage, error?.code, passed]);
  const results = await there;
  assert.deepEqual(essence(results), essence(await user.batch(tasks, [], { status: 1 })));
  assert.ok(results.large.text.length > 600_000);
  assert.ok(heard().includes("not-for-any-disk") && heard().includes("[redacted]") && !heard().includes(madeUpKey));
  assert.equal(user.sh(`grep -rl not-for-any-disk ${world.dir}/nats || true`), "");

  const { gone } = await user.batch([{ id: "gone", prompt: "p", cwd: "/no/such/folder" }], nats, { status: 1 });
  assert.match(gone.error.message, /no\/such\/folder is not a folder/);
  assert.equal((await user.drover("sessions", "list", "--json", ...nats)).trim().split("\n").length, tasks.length);
  assert.match(await user.drover("run", "three", "--session", results.turns.session, ...nats), /answer 3 to: three/);
  assert.match(await user.refusal([{ prompt: "p", repository: world.workspace }]), /is for a cluster/);
}));

test("any server reaches any session, which stays with its worker until that drains", inCluster(async (cluster, world) => {
  await cluster.nats();
  await cluster.model();
  const workers = [await cluster.worker(), await cluster.worker()];
  const one = await front(cluster);
  await one.ok("PUT", "s", { tools: [weather], approvals: { rules: [{ tool: "shell", permission: "ask" }] } });
  const live = await one.follow("s");
  await one.ok("PUT", "s/turns/a", { prompt: script({ run: "touch ran" }, callWeather) });
  await one.first("approvals");

  const other = await front(cluster);
  await other.ok("PUT", `s/approvals/${(await other.first("approvals")).id}`, { decision: "allow" });
  const call = await other.first("tool-calls");
  assert.equal((await other.ok("PUT", "s/turns/a/inputs/i", { prompt: script({ say: "Steered." }) })).status, "accepted");
  assert.equal((await other.ok("PUT", `s/tool-results/${call.id}`, { output: "x".repeat(1_200_000) })).id, call.id);
  assert.equal((await one.ok("GET", "s/turns/a?wait=90")).text, "Steered.");
  await one.ok("PUT", "s/turns/b", { prompt: script({ say: "Wait", hang: true }) });
  await eventually(() => live.events.some(({ text }) => text === "Wait"));
  assert.equal((await other.ok("POST", "s/turns/b/cancel")).status, "interrupted");
  assert.equal(await other.refusal("PUT", "s/turns/b", { prompt: "another" }), "409 conflict");

  await other.ok("PUT", "s/turns/c", { prompt: script({ say: "Moved.", hang: "once" }) });
  await eventually(() => live.events.some(({ text }) => text === "Moved."));
  const [name, ...others] = new Set(cluster.requests.map(({ worker }) => worker));
  assert.deepEqual(others, []);
  const owner = workers.find((worker) => worker.name === name);
  owner.kill("SIGTERM");
  assert.equal(await owner.exited, 0);
  assert.equal((await one.ok("GET", "s/turns/c?wait=90")).text, "Moved.");
  const last = cluster.requests.at(-1);
  assert.ok(last.worker !== name && last.body.includes("Steered.") && last.body.includes('"weather"'));
  await live.until("turn.finished", 3);
  assertGapless(live.events);
  assert.deepEqual((await other.stored("s")).slice(0, live.events.length), live.events);

  await other.ok("POST", "s/fork", { id: "f" });
  assert.match((await one.turn("f", "t", "again")).text, /Scripted answer [2-9]/);
  await other.ok("DELETE", "s");
  assert.deepEqual((await one.ok("GET", "/v1/sessions")).sessions.map(({ id }) => id), ["f"]);
  assert.ok((await one.ok("GET", "/v1/models")).models.length > 0);
  assert.deepEqual((await one.ok("GET", "/v1/workers")).workers.map(({ concurrency }) => concurrency), [16]);

  const browser = await chromium.launch({ executablePath: world.run("sh", ["-c", "command -v chromium"]).trim() });
  try {
    const page = await browser.newPage({ viewport: { width: 1440, height: 860 } });
    await page.goto(`${one.url}/#token=${token}&session=f`);
    await page.locator("#workers li", { hasText: "of 16 places" }).waitFor({ timeout: 90_000 });
    if (process.env.DROVER_SCREENSHOT) await page.screenshot({ path: process.env.DROVER_SCREENSHOT });
  } finally {
    await browser.close();
  }
}));

test("a repository's changes come back as a patch and move with the session, or it says that they are lost", inCluster(async (cluster, world) => {
  const user = new User(world);
  user.commit({ "a.txt": "one\n", ".gitignore": "cache\n" });
  user.sh("git tag v1; echo later > b.txt; git add -A; git commit -qm second");
  await cluster.nats();
  const repository = `file://${world.workspace}`;
  const first = await cluster.worker();
  const edit = "echo two >> a.txt; printf '\\377\\n' > latin; echo kept > cache";
  const { task } = await user.batch([{ id: "task", prompt: running(edit), repository, revision: "v1", check: "test ! -e b.txt && git diff --stat" }], ["--nats", cluster.url]);
  assert.match(task.check.output, /a.txt/);
  assert.deepEqual(task.diff.files.map(({ path }) => path), ["a.txt", "latin"]);
  assert.equal(user.sh("git status --short"), "");
  writeFileSync(join(world.dir, "patch"), task.diff.patch);
  assert.equal(user.sh("git apply ../patch; cat a.txt; od -An -tx1 latin"), "one\ntwo\n ff 0a");

  const api = await front(cluster, ["--set", `server.repositories=${repository}`]);
  assert.equal(await api.refusal("PUT", "s", { repository: "file:///elsewhere" }), "403 forbidden");
  assert.equal(await api.refusal("PUT", "s", { repository, revision: "none" }), "400 invalid_input");
  await api.ok("PUT", "s", { repository });
  await api.turn("s", "a", running(edit));
  first.kill("SIGTERM");
  await first.exited;
  assert.match((await api.ok("GET", "s/patch")).patch, /a.txt/);
  assert.equal(await api.refusal("POST", "s/fork", {}), "400 unsupported");

  const second = await cluster.worker(["--set", "cluster.lease=10"]);
  assert.match((await api.turn("s", "b", script({ run: "cat a.txt cache" }))).text, /one\ntwo\nkept/);
  const live = await api.follow("s");
  const background = { call: "exec_command", arguments: { cmd: "while echo more >> a.txt; do sleep 1; done", yield_time_ms: 250 } };
  await api.ok("PUT", "s/turns/c", { prompt: script(background, { say: "Still", hang: true }) });
  await eventually(() => live.events.some(({ text }) => text === "Still"));
  process.kill(innerProcess(second), "SIGKILL");
  assert.equal((await api.ok("GET", "s/turns/c?wait=90")).error.code, "workspace_lost");
  assert.equal(await api.refusal("PUT", "s/turns/d", { prompt: "more" }), "409 workspace_lost");
  assert.equal(await api.refusal("GET", "s/patch"), "409 workspace_lost");
}));

test("no patch carries a key, as text or in a binary file", inCluster(async (cluster, world) => {
  const user = new User(world);
  user.commit({ "a.txt": "one\n", ".gitignore": "cache\n", old: `\0${madeUpKey}` });
  await cluster.nats();
  const worker = await cluster.worker();
  const repository = `file://${world.workspace}`;
  const key = "sk-made-up-$(echo 0123456789)";
  const edit = `echo two >> a.txt; printf '\\377\\n' > latin; echo ${key} > k.txt; printf '\\0%s' ${key} > k.bin; rm old`;
  const { task } = await user.batch([{ id: "task", prompt: running(edit), repository }], ["--nats", cluster.url]);
  assert.deepEqual([task.diff.truncated, task.diff.uncommitted], [true, ["k.bin", "k.txt", "old"]]);
  writeFileSync(join(world.dir, "patch"), task.diff.patch);
  assert.equal(user.sh("git apply ../patch; git status --short"), "M a.txt\n?? latin");

  // An ignored file is in no result, but would be in the log.
  const api = await front(cluster, ["--set", `server.repositories=${repository}`]);
  await api.ok("PUT", "s", { repository });
  await api.turn("s", "a", running(`printf '\\0%s' ${key} > cache`));
  worker.kill("SIGTERM");
  await worker.exited;
  await cluster.worker();
  assert.equal(await api.refusal("PUT", "s/turns/b", { prompt: "more" }), "409 workspace_lost");
}));

test("a server's bounds and private paths hold on a worker, and two servers create a session once", inCluster(async (cluster, world) => {
  const user = new User(world);
  user.write({ "state/secret": "<in-state>", secret: "<in-hidden>", plain: "<in-sight>" });
  await cluster.nats();
  const wide = ["sandbox=full-access", "network=true", "git=push", `writable_roots=${world.dir}`, "endpoint=other"];
  await cluster.worker([...wide.flatMap((setting) => ["--set", `session.${setting}`]), "--set", `endpoints.other.url=${world.modelUrl}`]);
  const options = ["--state-dir", "state", "--set", "hidden=secret", "--set", "server.max_sandbox=workspace-write", "--set", "server.endpoints=default"];
  const [one, other] = [await front(cluster, options), await front(cluster, options)];
  const { settings } = await one.ok("PUT", "s", {});
  assert.deepEqual([settings.sandbox, settings.network, settings.git, settings.writable_roots, settings.endpoint], ["workspace-write", undefined, undefined, undefined, "default"]);
  const { text } = await one.turn("s", "a", script({ run: "cat state/secret secret plain" }));
  assert.deepEqual(text.match(/<in-\w+>/g), ["<in-sight>"]);
  assert.equal(await one.refusal("PUT", "t", { cwd: "state/cluster" }), "403 forbidden");

  const { task } = await user.batch([{ id: "task", prompt: running("touch ../outside"), check: "test -e ../outside" }], ["--nats", cluster.url]);
  assert.ok(task.passed);

  for (const id of ["x", "y", "z"]) {
    const [first, second] = await Promise.all([one.ok("PUT", id, {}), other.ok("PUT", id, {})]);
    assert.deepEqual(first, second);
  }
}));

test("a silent git server holds up neither Ctrl-C nor a worker's end", inCluster(async (cluster, world) => {
  const user = new User(world);
  const fetches = [];
  const silent = createServer((socket) => fetches.push(socket.unref().resume().on("error", () => {})));
  await once(silent.listen(0, "127.0.0.1").unref(), "listening");
  await cluster.nats();
  const worker = await cluster.worker();
  const start = () => user.start([{ prompt: "p", repository: `git://127.0.0.1:${silent.address().port}/app` }], ["--nats", cluster.url]);
  const first = start();
  await eventually(() => fetches.length > 0);
  first.kill("SIGINT");
  assert.equal(JSON.parse(await user.finish(first, 130)).status, "interrupted");
  await eventually(() => fetches.every(({ closed }) => closed));

  const second = start();
  await eventually(() => fetches.some(({ closed }) => !closed));
  worker.kill("SIGTERM");
  assert.equal(await worker.exited, 0);
  await eventually(() => fetches.every(({ closed }) => closed));
  second.kill("SIGINT");
  assert.equal(JSON.parse(await user.finish(second, 130)).status, "interrupted");
}));

test("a batch ends when NATS stays down, with or without Ctrl-C", inCluster(async (cluster, world) => {
  const user = new User(world);
  const nats = await cluster.nats();
  await cluster.model();
  const worker = await cluster.worker();
  const [left, interrupted] = ["one", "two"].map((say) => user.start([{ prompt: script({ say, hang: true }) }], ["--nats", cluster.url]));
  await eventually(() => cluster.requests.length === 2);
  nats.kill("SIGKILL");
  await nats.exited;
  worker.kill("SIGKILL");
  interrupted.kill("SIGINT");
  await Promise.all([user.finish(left, 1), user.finish(interrupted, 130)]);
  assert.match(left.errors, /NATS: no answer/);
}));

test("a budget and a pause that one worker meets hold on the others", inCluster(async (cluster) => {
  await cluster.nats();
  await cluster.model();
  const { options } = await spentEndpoint();
  const start = () => cluster.worker(["--concurrency", "1", ...options]);
  await Promise.all([start(), start()]);
  const api = await front(cluster);
  const budget = { batch: { tokens: 200 } };

  // While one worker is full, the next session goes to the other.
  const release = Promise.withResolvers();
  cluster.delay = ({ body }) => body.includes("<held>") && release.promise;
  await api.ok("PUT", "a", { batch: "b", budget });
  await api.ok("PUT", "a/turns/t", { prompt: "<held>" });
  await eventually(() => cluster.requests.length > 0);
  await api.ok("PUT", "b", { batch: "b", budget });
  assert.equal((await api.turn("b", "t", "second")).status, "completed");
  assert.notEqual(cluster.requests[0].worker, cluster.requests[1].worker);
  release.resolve();
  await api.ok("GET", "a/turns/t?wait=90");
  assert.equal((await api.turn("a", "u", "more")).error.code, "budget_exceeded");
  assert.equal(cluster.requests.length, 2);

  for (const id of ["a", "b"]) {
    await api.ok("PATCH", id, { endpoint: "spent", batch: "c" });
    await api.ok("PUT", `${id}/turns/v`, { prompt: "wait" });
    await eventually(async () => (await api.ok("GET", "/v1/endpoints")).endpoints.find(({ name, state, waiting }) => name === "spent" && state === "paused" && waiting === (id === "a" ? 1 : 2)));
  }
  assert.equal((await api.ok("GET", "/v1/endpoints")).endpoints.find(({ name }) => name === "spent").refusals, 1);
}));

/** An NKey of this type, which signs JWTs. */
function nkey(type) {
  const encode = (...bytes) => {
    const crc = bytes.reduce((sum, byte) => Array.from({ length: 8 }).reduce((x) => ((x << 1) ^ (x & 0x8000 ? 0x1021 : 0)) & 0xffff, sum ^ (byte << 8)), 0);
    const bits = [...bytes, crc & 255, crc >> 8].map((byte) => byte.toString(2).padStart(8, "0")).join("");
    return bits.match(/.{1,5}/g).map((group) => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[parseInt(group.padEnd(5, "0"), 2)]).join("");
  };
  const { privateKey } = generateKeyPairSync("ed25519");
  const { d, x } = privateKey.export({ format: "jwk" });
  const prefix = (type.toUpperCase().charCodeAt(0) - 65) << 3;
  const key = { type, id: encode(prefix, ...Buffer.from(x, "base64url")), seed: encode(144 | (prefix >> 5), (prefix & 31) << 3, ...Buffer.from(d, "base64url")) };
  key.issue = (subject, claims = {}) => {
    const parts = [{ typ: "JWT", alg: "ed25519-nkey" }, { jti: createHash("md5").update(subject.id).digest("hex"), iat: 1, iss: key.id, sub: subject.id, nats: { type: subject.type, version: 2, ...claims } }];
    const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
    return `${signed}.${sign(null, Buffer.from(signed), privateKey).toString("base64url")}`;
  };
  return key;
}

test("it takes credentials and TLS, refuses the wrong ones, and forgets old sessions", inCluster(async (cluster, world) => {
  const user = new User(world);
  const certify = (name, host) => user.sh(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=${name} -addext subjectAltName=${host} -keyout ${name}.key -out ${name}.pem`);
  certify("nats", "DNS:localhost");
  certify("other", "DNS:elsewhere.example");
  const [operator, account, system, member] = ["operator", "account", "account", "user"].map(nkey);
  const free = { subs: -1, data: -1, payload: -1 };
  const limits = { ...free, conn: -1, imports: -1, exports: -1, wildcards: true };
  const tls = (name) => `tls { cert_file: "${world.workspace}/${name}.pem", key_file: "${world.workspace}/${name}.key" }`;
  user.write({
    "drover.creds": `-----BEGIN NATS USER JWT-----\n${account.issue(member, free)}\n------END NATS USER JWT------\n\n-----BEGIN USER NKEY SEED-----\n${member.seed}\n------END USER NKEY SEED------\n`,
    "jwt.conf": `${tls("nats")}\noperator: "${operator.issue(operator)}"\nsystem_account: ${system.id}\nresolver: MEMORY\nresolver_preload: {
      ${system.id}: "${operator.issue(system, { limits })}"
      ${account.id}: "${operator.issue(account, { limits: { ...limits, mem_storage: -1, disk_storage: -1, streams: -1, consumer: -1 } })}"\n}`,
    "other.conf": tls("other"),
  });
  const secure = (server) => server.url.replace("nats://127.0.0.1", "tls://localhost");
  const list = async (url, ...settings) => {
    const child = world.start(["sessions", "list", "--json", "--nats", url, ...settings.flatMap((setting) => ["--set", `cluster.${setting}`])], { SECRET: "made-up-password" });
    return `${await child.exited} ${child.errors}`;
  };
  cluster.url = secure(await cluster.nats(["-c", join(world.workspace, "jwt.conf")]));
  assert.match(await list(cluster.url, "tls_ca=nats.pem"), /^1 .*Authorization/i);
  assert.match(await list(cluster.url, "credentials=drover.creds", "tls_ca=other.pem"), /^1 .*SSL/);
  assert.match(await list(cluster.url, "credentials=drover.creds"), /^1 .*SSL/);
  const misnamed = await cluster.nats(["-c", join(world.workspace, "other.conf")], { name: "misnamed" });
  assert.match(await list(secure(misnamed), "tls_ca=other.pem"), /^1 .*SSL/);
  const { url } = await cluster.nats(["--user", "drover", "--pass", "made-up-password"], { name: "plain" });
  assert.equal(await list(url, "user=drover", "password_env=SECRET"), "0 ");
  assert.match(await list(url, "user=drover", "password_env=SECRET", "tls_ca=nats.pem"), /^1 .*secure/i);
  assert.doesNotMatch(await list(url.replace("//", "//drover:wrong-password@")), /^0|wrong-password/);

  const access = ["--set", "cluster.credentials=drover.creds", "--set", "cluster.tls_ca=nats.pem"];
  await cluster.worker([...access, "--set", "cluster.retention=1"]);
  const { task } = await user.batch([{ id: "task", prompt: script({ run: "cat drover.creds; echo end" }) }], ["--nats", cluster.url, ...access]);
  assert.ok(task.text.includes("end") && !task.text.includes(member.seed), task.text);
  assert.ok(read(world.workspace, "drover.creds").includes(member.seed));
  await eventually(async () => (await user.drover("sessions", "list", "--json", "--nats", cluster.url, ...access)) === "");
}));
