import assert from "node:assert/strict";
import { once } from "node:events";
import { chmodSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { inWorld, madeUpKey } from "./world.js";

/** The findings by check, and the exit status. */
async function doctor(world, args, env) {
  const child = world.start(["doctor", "--json", ...args], env);
  const output = await text(child.stdout);
  assert.ok(!output.includes(madeUpKey));
  const findings = output.trim().split("\n").map((line) => JSON.parse(line));
  return { ...Object.fromEntries(findings.map((found) => [found.check, found])), exit: await child.exited };
}

function assertFound(found, status, message, fix) {
  assert.equal(found.status, status, JSON.stringify(found));
  assert.match(found.message, message);
  assert.match(found.fix ?? "", fix ?? /^$/);
}

async function listening(server) {
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `127.0.0.1:${server.address().port}/v1`;
}

test("a sound machine passes, and keeps no session", inWorld(async (world) => {
  const found = await doctor(world, ["--base-url", world.modelUrl, "--call-model"]);
  for (const check of ["state", "codex", "launchers", "credentials", "endpoint", "sandbox", "model"]) assertFound(found[check], "ok", /./);
  assert.match(found.limits.message, /open files/);
  assert.equal(found.exit, 0);
  assert.equal(world.run(world.command[0], ["sessions", "list", "--json"]), "");
}));

test("a bare machine is told what to do, and nothing is installed", inWorld(async (world) => {
  const env = { OPENAI_API_KEY: "", XDG_DATA_HOME: join(world.dir, "data") };
  writeFileSync(join(world.dir, "file"), "");
  world.command = ["prlimit", "--nofile=256", ...world.command];
  const found = await doctor(world, ["--state-dir", join(world.dir, "file"), "--call-model"], env);
  assertFound(found.state, "failed", /file/, /--state-dir/);
  assertFound(found.codex, "failed", /not installed/, /drover install/);
  assertFound(found.credentials, "failed", /no model is set up/, /OPENAI_API_KEY/);
  for (const check of ["endpoint", "sandbox", "model"]) assertFound(found[check], "unchecked", /needs/);
  assertFound(found.limits, "warning", /^256 open files/, /ulimit -Hn/);
  assert.equal(found.exit, 1);
  assert.ok(!existsSync(env.XDG_DATA_HOME));

  assert.match(await text(world.start(["doctor"], env).stdout), /^failed +codex +Codex .* is not installed\n +Fix: Run `drover install`/m);
}));

test("a broken login, an open state folder and another Codex are named", inWorld(async (world) => {
  mkdirSync(world.state, { recursive: true });
  chmodSync(world.state, 0o755);
  const login = join(world.dir, "auth.json");
  writeFileSync(login, "{");
  const endpoint = ["--set", `endpoints.default.login=${login}`, "--base-url", world.modelUrl];
  const found = await doctor(world, [...endpoint, "--set", "codex.require_version=0.1.0"]);
  assertFound(found.state, "warning", /open to other users/, /chmod 700/);
  assertFound(found.codex, "failed", /asks for 0\.1\.0/, /codex\.version/);
  assertFound(found.credentials, "failed", /holds no login/, /codex login/);

  writeFileSync(login, JSON.stringify({ tokens: { access_token: madeUpKey } }));
  assertFound((await doctor(world, [...endpoint, "--codex", "/nowhere"])).credentials, "ok", /the login in/);
}));

test("an endpoint that is down, is not vouched for, or refuses the key", inWorld(async (world) => {
  // No server can listen on port 0.
  const quick = ["--codex", "/nowhere"];
  assertFound((await doctor(world, [...quick, "--base-url", "http://127.0.0.1:0/v1"])).endpoint, "failed", /accepts no connection/, /--base-url/);

  const certify = (name) => {
    const [key, cert] = [join(world.dir, `${name}.key`), join(world.dir, `${name}.pem`)];
    world.run("openssl", ["req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", `/CN=${name}`, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]);
    return { file: cert, key: readFileSync(key), cert: readFileSync(cert) };
  };
  const [own, other] = [certify("own"), certify("other")];
  const secure = [...quick, "--base-url", `https://${await listening(https.createServer(own))}`];
  assertFound((await doctor(world, secure, { SSL_CERT_FILE: own.file })).endpoint, "ok", /accepts/);
  assertFound((await doctor(world, secure, { SSL_CERT_FILE: other.file })).endpoint, "warning", /no certificate/, /SSL_CERT_FILE/);

  let requests = 0;
  const refusing = ["--base-url", `http://${await listening(http.createServer((request, response) => {
    requests++;
    request.resume().on("end", () => response.writeHead(401, { connection: "close" }).end(`{"error": {"message": "Bad key ${madeUpKey}"}}`));
  }))}`, "--set", "session.config.model_providers.drover.stream_max_retries=0"];
  assert.equal((await doctor(world, refusing)).exit, 0);
  assert.equal(requests, 0);
  assertFound((await doctor(world, [...refusing, "--call-model"])).model, "failed", /401/, /key or login/);
}));

test("a launcher that is broken, or cannot take the login, is named", inWorld(async (world) => {
  const wrapped = ["--set", "session.launcher=bubblewrap"];
  const missing = await doctor(world, ["--offline", ...wrapped, "--set", 'launchers.bubblewrap.command=["no-such-program"]']);
  assertFound(missing.sandbox, "failed", /no-such-program/, /`launchers\.bubblewrap`/);

  const quick = ["--codex", "/nowhere", "--base-url", world.modelUrl];
  assertFound((await doctor(world, [...quick, "--set", "launchers.box.kind=container"])).launchers, "failed", /`launchers\.box` needs an `image`/, /entry/);

  const login = join(world.dir, "auth.json");
  writeFileSync(login, JSON.stringify({ tokens: { access_token: madeUpKey } }));
  const found = await doctor(world, [...quick, ...wrapped, "--set", `endpoints.default.login=${login}`]);
  assertFound(found.credentials, "failed", /does not support an endpoint with a login/, /OPENAI_API_KEY/);
}));

test("without user namespaces, only an external sandbox works", inWorld(async (world) => {
  // The limit is that of a namespace of the test's own.
  world.command = ["unshare", "--map-root-user", "sh", "-c", 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"', "-", ...world.command];
  assertFound((await doctor(world, ["--offline"])).sandbox, "failed", /do not run under `workspace-write`/, /user namespaces/);
  assertFound((await doctor(world, ["--offline", "--sandbox", "external"])).sandbox, "ok", /external/);
}));
