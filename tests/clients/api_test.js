import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Validator } from "@seriousme/openapi-schema-validator";
import { assertGapless, callWeather, Client, description, exercised, serve, spentEndpoint, token, weather } from "./server.js";
import { eventually, inWorld, root, script } from "./world.js";

const dot = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

test("every PUT can be repeated, and another body is a conflict", inWorld(async (world) => {
  const api = await serve(world);
  const created = await api.ok("PUT", "s", { effort: "low", sandbox: "read-only" });
  assert.deepEqual(await api.ok("PUT", "s", '\ufeff{"sandbox": "read-only",\r\n"effort": "low"}'), created);
  assert.equal(await api.refusal("PUT", "s", {}), "409 conflict");

  const twins = await Promise.all([1, 2, 3].map(() => api.ok("PUT", "s/turns/t2", { prompt: "one", images: [dot] })));
  assert.deepEqual(twins, Array(3).fill({ id: "t2", session: "s", seq: 1 }));
  assert.equal(await api.refusal("PUT", "s/turns/t2", { prompt: "other" }), "409 conflict");
  const done = await api.ok("GET", "s/turns/t2?wait=90");
  assert.deepEqual([done.status, done.prompt, done.text, done.usage.input_tokens], ["completed", "one", "Scripted answer 1 to: one", 100]);
  assert.equal((await api.ok("GET", "s")).turn_count, 1);

  // The id that the server chooses avoids the caller's.
  assert.equal((await api.ok("POST", "s/compact")).id, "t3");
  assert.equal((await api.ok("GET", "s/turns/t3?wait=90")).text, "Scripted summary of 1 answers.");
  const schema = { type: "object", properties: { n: { type: "integer", minimum: 4 } }, required: ["n"] };
  assert.deepEqual((await api.turn("s", "typed", "a number", { output_schema: schema })).output, { n: 4 });
}));

test("history is imported, forked, exported and destroyed", inWorld(async (world) => {
  const api = await serve(world);
  const messages = [{ role: "user", content: "zero" }, { role: "assistant", content: "Noted." }];
  assert.equal(await api.refusal("PUT", "s", { messages, endpoint: "none" }), "400 invalid_input");
  assert.equal(await api.refusal("GET", "s"), "404 not_found");
  await api.ok("PUT", "s", { messages, tools: [weather] });
  assert.equal((await api.ok("POST", "s/wake")).state, "idle");
  assert.equal((await api.turn("s", "a", "one")).text, "Scripted answer 2 to: one");
  await api.turn("s", "b", "two");
  await api.ok("POST", "s/fork", { id: "f", turn: "a" });
  assert.equal(await api.refusal("PUT", "f", { messages, tools: [weather] }), "409 conflict");
  assert.equal((await api.turn("f", "a", "other")).text, "Scripted answer 3 to: other");
  await api.ok("PUT", "f/turns/b", { prompt: script(callWeather) });
  assert.equal((await api.first("tool-calls")).session, "f");

  const page = await api.ok("GET", "s/messages?limit=4");
  const rest = await api.ok("GET", `s/messages?after=${page.next}`);
  assert.deepEqual([page.messages.length, rest.messages[0].content[0].text, rest.next], [4, "two", null]);
  const turns = await api.ok("GET", "s/turns?limit=1");
  assert.equal((await api.ok("GET", `s/turns?after=${turns.next}`)).turns[0].id, "b");

  const reader = await api.follow("f");
  for (const id of ["s", "s", "f"]) await api.ok("DELETE", id);
  await reader.ended;
  assert.deepEqual(await api.ok("GET", "/v1/sessions"), { sessions: [], next: null });
  const [homes, spares] = ["homes", "spares"].map((name) => join(world.state, name));
  assert.deepEqual(readdirSync(homes).filter((name) => !existsSync(join(spares, name))), []);
}));

test("tool calls and approvals wait for whoever comes, in one inbox", inWorld(async (world) => {
  const api = await serve(world);
  for (const id of ["a", "b"]) {
    await api.ok("PUT", id, { approvals: { default: "ask" }, group: "g" });
    await api.ok("PUT", `${id}/turns/t`, { prompt: script({ run: `touch ${id}` }) });
  }
  await eventually(async () => (await api.ok("GET", "/v1/fleet")).sessions.waiting === 2);
  assert.equal((await api.ok("GET", "a/turns/t?wait=0.05")).status, "waiting");
  assert.deepEqual((await api.ok("GET", "/v1/sessions?state=waiting&after=a")).sessions.map(({ id }) => id), ["b"]);
  const first = await api.ok("GET", "/v1/approvals?limit=1");
  const second = await api.ok("GET", `/v1/approvals?after=${first.next}`);
  for (const [{ approvals }, decision] of [[first, "allow"], [second, "deny"]]) {
    const [{ session, id }] = approvals;
    assert.equal(approvals.length, 1);
    for (let repeat = 0; repeat < 2; repeat++) await api.ok("PUT", `${session}/approvals/${id}`, { decision });
    assert.equal(await api.refusal("PUT", `${session}/approvals/${id}`, { decision: decision === "deny" ? "allow" : "deny" }), "409 conflict");
    assert.equal((await api.ok("GET", `${session}/turns/t?wait=90`)).status, "completed");
    assert.equal(existsSync(join(world.workspace, session)), decision === "allow");
  }

  await api.ok("PATCH", "a", { tools: [{ ...weather, permission: "allow" }] });
  await api.ok("PUT", "a/turns/u", { prompt: script(callWeather) });
  const call = await api.first("tool-calls");
  assert.deepEqual(await api.ok("PUT", `a/tool-results/${call.id}`, { ok: true, output: { rain: 3 } }), { id: call.id, status: "applied", truncated: false });
  assert.equal(await api.refusal("PUT", `a/tool-results/${call.id}`, { output: "other" }), "409 conflict");
  assert.equal(await api.refusal("PUT", "a/tool-results/none", { output: "" }), "404 not_found");
  assert.equal((await api.ok("GET", "a/turns/u?wait=90")).text, '{"rain":3}');
}));

test("a turn is steered, cancelled or stopped", inWorld(async (world) => {
  const api = await serve(world);
  await api.ok("PUT", "s", { tools: [weather] });
  const reader = await api.follow("s");
  await api.ok("PUT", "s/turns/a", { prompt: script(callWeather) });
  const call = await reader.until("tool.call");
  assert.equal((await api.ok("PUT", "s/turns/a/inputs/i", { prompt: "also this" })).status, "accepted");
  await api.ok("PUT", `s/tool-results/${call.id}`, { output: "rain" });
  assert.match((await api.ok("GET", "s/turns/a?wait=90")).text, /also this/);

  for (const id of ["b", "c", "d"]) await api.ok("PUT", `s/turns/${id}`, { prompt: script({ hang: true }) });
  assert.equal((await api.ok("GET", "s/turns/c")).status, "queued");
  for (const id of ["c", "b"]) assert.equal((await api.ok("POST", `s/turns/${id}/cancel`)).status, "interrupted");
  assert.equal((await api.ok("POST", "s/turns/a/cancel")).status, "completed");
  assert.equal(await api.refusal("POST", "s/turns/none/cancel"), "404 not_found");
  assert.equal((await api.ok("POST", "s/stop")).unfinished_turns, 0);
  await reader.until("turn.finished", 4);
  assert.deepEqual(reader.events, await api.stored("s"));
}));

test("one socket carries many sessions, and requests need not wait for each other", inWorld(async (world) => {
  const api = await serve(world);
  const { call, events, ended, socket, answers } = await api.socket(["drover", `bearer.${token}`], {});
  const ids = ["a", "b", "c"];
  const all = await Promise.all(ids.flatMap((id) => [call("PUT", id, { group: "g" }), call("GET", `${id}/events`), call("PUT", `${id}/turns/t`, { prompt: id })]));
  assert.deepEqual(new Set(all.map(({ status }) => status)), new Set([200]));
  await eventually(() => events.filter(({ type }) => type === "turn.finished").length === 3);
  for (const id of ids) assert.deepEqual(events.filter(({ session }) => session === id), await api.stored(id));

  const piped = ["p", "q", "r", "s"].flatMap((id) => [call("PUT", `c/turns/${id}`, { prompt: id }), call("GET", `c/turns/${id}?wait=90`)]);
  for (const { status } of await Promise.all(piped)) assert.equal(status, 200);

  await call("DELETE", "a/events");
  const count = events.length;
  await api.turn("a", "u", "unseen");
  await call("DELETE", "b");
  assert.deepEqual([events.length, ended], [count, ["b"]]);
  assert.equal((await call("GET", "b")).body.code, "not_found");
  socket.send("{");
  assert.equal((await eventually(() => answers.get(null))).status, 400);
  assertGapless(await api.stored("a"));
}));

test("a secret that is also an id leaves an event's own fields alone", inWorld(async (world) => {
  const api = await serve(world);
  const headers = { "X-Key": "job-12345", "X-Token": "turn.finished" };
  await api.ok("PUT", "job-12345", { mcp_servers: { m: { url: world.modelUrl, headers, permission: "deny" } } });
  assert.equal((await api.turn("job-12345", "t", script({ run: "echo job-$((12344+1))" }))).text.includes("[redacted]"), true);
  assert.deepEqual(new Set((await api.stored("job-12345")).map(({ session }) => session)), new Set(["job-12345"]));
}));

test("bad requests name their cause", inWorld(async (world) => {
  const api = await serve(world);
  await api.ok("PUT", "s");
  for (const [method, path, body, status, cause] of [
    ["PUT", "x", '{"modle": "m"}', 400, /modle/],
    ["PUT", "x", "[]", 400, /JSON object/],
    ["PUT", "x", `{"config":${"[".repeat(500)}`, 400, /nests deeper/],
    ["PUT", "x", '{"tools": [{"name": "t", "command": ["id"]}]}', 400, /tools.command/],
    ["PUT", "..%2Fx", "", 400, /letters, digits/],
    ["PUT", "%2E%2E", "", 400, /cannot be/],
    ["PATCH", "s", '{"model": null}', 400, /cannot be unset/],
    ["PUT", "s/turns/t", "{}", 400, /empty/],
    ["PUT", "s/turns/t", '{"prompt": 1}', 400, /must be text/],
    ["PUT", "s/turns/t", '{"promt": "a"}', 400, /promt/],
    ["PUT", "s/turns/t", '{"prompt": "a", "images": ["/etc/passwd"]}', 400, /base64/],
    ["PUT", "s/turns/t", `{"prompt": "${"a".repeat(1 << 21)}"}`, 413, /at most/],
    ["PUT", "none/turns/t", '{"prompt": "a"}', 404, /no session/],
    ["PUT", "s/approvals/a", '{"decision": "yes"}', 400, /allow or deny/],
    ["GET", "s/events?after=-1", "", 400, /after/],
    ["GET", "s/events?after=9", "", 400, /past the session's last/],
    ["GET", "s/events?afer=1", "", 400, /afer/],
    ["GET", "s/turns/t?wait=soon", "", 400, /seconds/],
    ["POST", "s", "", 405, /PUT, GET/],
    ["GET", "/v2", "", 404, /no such route/],
  ]) {
    const answer = await api.call(method, path, body);
    assert.equal(answer.status, status, path);
    assert.match(answer.body.detail, cause);
  }
  assert.deepEqual((await api.ok("GET", "/v1/sessions")).sessions.map(({ id, turn_count }) => [id, turn_count]), [["s", 0]]);
}));

test("metrics, the tree and the log tell of a Codex that died", inWorld(async (world) => {
  const api = await serve(world);
  await api.ok("PUT", "s");
  const reader = await api.follow("s");
  await api.ok("PUT", "s/turns/t", { prompt: script({ say: "at last", hang: "once" }) });
  await reader.until("text.delta");
  const [host] = (await api.ok("GET", "/v1/tree")).children[0].children;
  process.kill(Number(host.name.split(" ")[1]), "SIGKILL");
  assert.equal((await api.ok("GET", "s/turns/t?wait=90")).text, "at last");
  assert.equal((await api.ok("GET", "/v1/tree")).children[0].restarts, 1);
  assert.equal((await api.ok("GET", "s/tree")).children.find(({ name }) => name === "process").restarts, 1);

  await api.turn("s", "u", script({ status: 400, body: "no" }));
  const metrics = await api.ok("GET", "/metrics");
  for (const line of [
    /^drover_sessions{state="failed"} 1$/m,
    /^drover_queue_depth 0$/m,
    /^drover_first_delta_seconds_count 1$/m,
    /^drover_tokens_total{kind="input",tenant=""} 100$/m,
    /^drover_restarts_total{tenant=""} 1$/m,
    /^drover_loop_lag_seconds_count [1-9]/m,
    /^drover_journal_lag_seconds_count [1-9]/m,
  ]) assert.match(metrics, line);
  await eventually(() => api.child.errors.includes("turn failed"));
  const log = api.child.errors.trim().split("\n").map((line) => JSON.parse(line));
  assert.ok(log.some(({ message, session, turn }) => message === "turn completed" && session === "s" && turn === "t"));
}));

test("a quota shows in the API and the metrics, and budgets hold for a tenant", inWorld(async (world) => {
  const { resets, options } = await spentEndpoint();
  const budgets = ['prices={"*"={input=2,output=10}}', "session.budget.turn.steps=5", 'server.tenants.a={token_env="A",budget={cost=0.0005}}'];
  const api = await serve(world, [...options, ...budgets.flatMap((setting) => ["--set", setting])], { DROVER_TOKEN: token, A: "made-up-token-of-tenant-a" });
  await api.ok("PUT", "s", { endpoint: "spent", priority: -1, budget: { turn: { steps: 4 } } });
  await api.ok("PUT", "s/turns/t", { prompt: "hello" });
  const endpoint = await eventually(async () => (await api.ok("GET", "/v1/endpoints")).endpoints.find(({ waiting, state }) => state === "paused" && waiting === 1));
  const time = new Date(resets * 1000).toISOString();
  assert.deepEqual([endpoint.resets, endpoint.quota], [time, [{ name: "primary", used_percent: 100, minutes: 300, resets: time }]]);
  await eventually(async () => (await api.stored("s")).some((event) => event.kind === "paused" && event.resets === time));
  const metrics = await api.ok("GET", "/metrics");
  assert.match(metrics, /^drover_endpoint_state{endpoint="spent",state="paused"} 1$/m);
  assert.match(metrics, /^drover_quota_used_ratio{endpoint="spent",window="primary"} 1$/m);

  const tenant = new Client(api.url, "made-up-token-of-tenant-a");
  assert.equal(await tenant.refusal("PUT", "wide", { budget: { turn: { steps: 6 } } }), "403 forbidden");
  const ends = [];
  for (const session of ["x", "y", "z"]) {
    await tenant.ok("PUT", session, { group: "g" });
    const { cost, error } = await tenant.turn(session, "t", "hello");
    ends.push(cost ?? error.message);
    await tenant.ok("DELETE", session);
  }
  assert.deepEqual(ends, [0.0003, 0.0003, "the tenant has reached its budget of cost: 0.0006 of 0.0005"]);
}));

test("a cap that the operator lowers holds for stored sessions", inWorld(async (world) => {
  const earlier = await serve(world, ["--set", "session.budget.steps=9"]);
  await earlier.ok("PUT", "s", { budget: { tokens: 5000 } });
  earlier.child.kill("SIGTERM");
  await earlier.child.exited;
  const api = await serve(world, ["--set", "session.budget={steps=1,tokens=9000}"]);
  assert.equal((await api.turn("s", "1", "hello")).status, "completed");
  assert.equal((await api.turn("s", "2", "hello")).error?.code, "budget_exceeded");
  assert.deepEqual((await api.ok("GET", "s")).settings.budget, { steps: 1, tokens: 5000 });
}));

test("the curl and Python examples stream a turn and answer a host tool", inWorld(async (world) => {
  const api = await serve(world);
  for (const [program, file] of [["bash", "weather.sh"], ["python3", "weather.py"]]) {
    assert.match(world.run(program, [join(root, "examples/http", file), script(callWeather)], { DROVER_URL: api.url, DROVER_TOKEN: token }), /Sunny in Oslo/);
  }
}));

test("the description is valid OpenAPI 3.1, and each of its operations has been used", inWorld(async (world) => {
  const api = await serve(world);
  assert.deepEqual(await api.ok("GET", "/openapi.json"), description);
  const validator = new Validator();
  assert.deepEqual([await validator.validate(structuredClone(description)), validator.version], [{ valid: true }, "3.1"]);
  assert.deepEqual((await api.ok("GET", "/v1/workers")).workers, []);
  assert.ok((await api.ok("GET", "/v1/models")).models.length > 0);
  for (const path of ["/", "/healthz"]) await api.ok("GET", path, undefined, { authorization: "" });
  await api.ok("PUT", "s");
  await api.ok("GET", "s/events?follow=false");

  const operations = Object.values(description.paths).flatMap((path) => Object.values(path).flatMap(({ operationId }) => operationId ?? []));
  // Only a cluster has patches.
  assert.deepEqual([...exercised, "getPatch"].sort(), operations.sort());
  const routes = readFileSync(join(root, "src/drover/fronts/http/api.cpp"), "utf8").matchAll(/{"([A-Z]+)", "(.+?)"/g);
  const described = Object.entries(description.paths).map(([path, item]) => [path.replace(/{\w+}/g, "*"), item]);
  for (const [, method, path] of routes) assert.ok(Object.fromEntries(described)[`/v1/${path}`][method.toLowerCase()], path);
}));
