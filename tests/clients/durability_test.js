import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assertGapless, callWeather, Client, serve, weather } from "./server.js";
import { built, eventually, inWorld, script } from "./world.js";

async function restart(world, api, signal, ...options) {
  api.child.kill(signal);
  assert.equal(await api.child.exited, signal === "SIGTERM" ? 0 : signal);
  return serve(world, ...options);
}

for (const signal of ["SIGKILL", "SIGTERM"]) {
  test(`acknowledged turns go on after ${signal}, and a reader misses and repeats nothing`, inWorld(async (world) => {
    let api = await serve(world);
    await api.ok("PUT", "s");
    const before = await api.follow("s");
    await api.ok("PUT", "s/turns/a", { prompt: script({ run: "echo ran >> log" }, { say: "done", hang: "once" }) });
    await before.until("text.delta");
    const accepted = await api.ok("PUT", "s/turns/b", { prompt: "next" });
    api = await restart(world, api, signal);

    await before.ended;
    const after = await api.follow("s", "?after=0", { "last-event-id": String(before.events.length) });
    assert.deepEqual(await api.ok("PUT", "s/turns/b", { prompt: "next" }), accepted);
    await after.until("turn.finished", 2);
    const events = [...before.events, ...after.events];
    assertGapless(events);
    assert.deepEqual(events, await api.stored("s"));
    assert.deepEqual(events.filter(({ type }) => type === "turn.finished").map(({ text }) => text), ["done", "Scripted answer 2 to: next"]);
    assert.equal(readFileSync(join(world.workspace, "log"), "utf8"), "ran\n");
  }));

  test(`tools, answers and an open approval survive ${signal}`, inWorld(async (world) => {
    let api = await serve(world);
    await api.ok("PUT", "s", { tools: [{ ...weather, permission: "allow" }], approvals: { default: "ask" } });
    await api.ok("PUT", "s/turns/a", { prompt: script(callWeather, { run: "echo ran >> log" }, { ...callWeather, arguments: { city: "Rome" } }) });
    const call = await api.first("tool-calls");
    const receipt = await api.ok("PUT", `s/tool-results/${call.id}`, { output: "rain" });
    const approval = await api.first("approvals");
    api = await restart(world, api, signal);

    assert.deepEqual((await api.ok("GET", "/v1/approvals")).approvals, [approval]);
    assert.deepEqual(await api.ok("PUT", `s/tool-results/${call.id}`, { output: "rain" }), receipt);
    assert.equal(await api.refusal("PUT", `s/tool-results/${call.id}`, { output: "sun" }), "409 conflict");
    await api.ok("PUT", `s/approvals/${approval.id}`, { decision: "allow" });
    const cutOff = await api.first("tool-calls");
    assert.equal(cutOff.input.city, "Rome");
    api = await restart(world, api, signal);

    await api.ok("PUT", `s/approvals/${approval.id}`, { decision: "allow" });
    assert.equal((await api.ok("PUT", `s/tool-results/${cutOff.id}`, { output: "late" })).status, "unknown");
    assert.equal((await api.ok("GET", "s/turns/a?wait=90")).status, "completed");
    assert.equal(readFileSync(join(world.workspace, "log"), "utf8"), "ran\n");
  }));
}

test("SIGTERM refuses new work, and lets the turns at hand finish", inWorld(async (world) => {
  const api = await serve(world, ["--set", "server.drain=90"]);
  await api.ok("PUT", "s", { tools: [weather] });
  const reader = await api.follow("s");
  await api.ok("PUT", "s/turns/a", { prompt: script(callWeather) });
  const call = await reader.until("tool.call");
  api.child.kill("SIGTERM");
  await eventually(async () => (await api.call("GET", "/healthz")).status === 503);
  assert.equal((await api.call("PUT", "s/turns/b", { prompt: "new" })).headers["retry-after"], "1");
  await api.ok("PUT", "s/turns/a", { prompt: script(callWeather) });
  await api.ok("PUT", `s/tool-results/${call.id}`, { output: "rain" });
  await reader.ended;
  assert.deepEqual([reader.events.at(-1).text, await api.child.exited], ["rain", 0]);
}));

test("a turn that a full disk has stopped goes on when there is room", inWorld(async (world) => {
  mkdirSync(world.state, { recursive: true });
  const onSmallDisk = 'mount -t tmpfs -o size=64m,mode=700 tmpfs "$0"; exec "$@"';
  world.command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", onSmallDisk, world.state, built("drover")];
  const api = await serve(world);
  await api.ok("PUT", "s");
  const reader = await api.follow("s");
  await api.ok("PUT", "s/turns/a", { prompt: script({ run: "echo ran >> log; until [ -e full ]; do sleep 0.05; done" }, { say: "done" }) });
  await api.ok("PUT", "s/turns/b", { prompt: "next" });
  await reader.until("tool.call");
  await eventually(() => existsSync(join(world.workspace, "log")));

  const filler = `/proc/${api.child.pid}/root${world.state}/filler`;
  assert.throws(() => writeFileSync(filler, Buffer.alloc(64 << 20)), { code: "ENOSPC" });
  writeFileSync(join(world.workspace, "full"), "");
  await eventually(() => api.child.errors.includes("its turns cannot go on"));
  assert.equal(await api.refusal("PUT", "s/turns/c", { prompt: "refused" }), "503 storage_error");
  rmSync(filler);

  await reader.until("turn.finished", 2);
  assertGapless(reader.events);
  assert.deepEqual(reader.events, await api.stored("s"));
  assert.deepEqual(reader.events.filter(({ type }) => type === "turn.finished").map(({ text }) => text), ["done", "Scripted answer 2 to: next"]);
  assert.equal(readFileSync(join(world.workspace, "log"), "utf8"), "ran\n");
  assert.equal((await api.turn("s", "c", "again")).text, "Scripted answer 3 to: again");
}));

test("a session that another process has is followed, and taken over when that lets go", inWorld(async (world) => {
  const api = await serve(world);
  const run = (prompt) => world.start(["run", "--base-url", world.modelUrl, "--session", "s", prompt]).exited;
  const owner = run(script({ comment: "Waiting.", run: "until [ -e seen ]; do sleep 0.05; done" }, { say: "done" }));
  await eventually(async () => (await api.call("GET", "s")).status === 200);
  const [reader, socket] = [await api.follow("s"), await api.socket()];
  await socket.call("GET", "s/events");
  await reader.until("tool.call");
  assert.equal(await api.refusal("PUT", "s/turns/b", { prompt: "mine" }), "409 session_busy");
  const waiting = api.ok("GET", "s/turns/t1?wait=600");
  writeFileSync(join(world.workspace, "seen"), "");
  assert.deepEqual([await owner, (await waiting).text], [0, "done"]);

  // Opening it writes no event, and the readers must still get the last that the other one wrote.
  await api.ok("PATCH", "s", {});
  await reader.until("turn.finished");
  assert.equal((await api.turn("s", "b", "mine")).text, "Scripted answer 3 to: mine");
  await reader.until("turn.finished", 2);
  await eventually(() => socket.events.length >= reader.events.length);
  assertGapless(reader.events);
  for (const events of [socket.events, await api.stored("s")]) assert.deepEqual(events, reader.events);
}));

test("secret settings are sealed, come back after a restart, and are never dropped silently", inWorld(async (world) => {
  const options = ["--set", 'server.allow=["env", "config"]'];
  let api = await serve(world, options);
  await api.ok("PUT", "s", { env: { ONE: "first-secret-value" } });
  await api.ok("PATCH", "s", { env: { TWO: "second" }, config: { personality: "none" } });
  api = await restart(world, api, "SIGKILL", options);
  assert.match((await api.turn("s", "a", script({ run: "echo ${#ONE}-$TWO" }))).text, /18-second/);
  assert.equal(world.run("sh", ["-c", `grep -rl first-secret-value ${world.dir} || true`]), "");

  api = new Client((await restart(world, api, "SIGKILL", options, { DROVER_TOKEN: "another" })).url, "another");
  assert.equal(await api.refusal("PUT", "s/turns/b", { prompt: "a" }), "409 conflict");
  await api.ok("PUT", "s/turns/a", { prompt: script({ run: "echo ${#ONE}-$TWO" }) });
  assert.equal((await api.ok("POST", "s/turns/a/cancel")).status, "completed");
  assert.equal(await api.refusal("PATCH", "s", { env: { TWO: "anew" } }), "409 conflict");
  await api.ok("PATCH", "s", { env: { TWO: "anew" }, config: {} });
  assert.match((await api.turn("s", "b", script({ run: "echo $TWO" }))).text, /anew/);
}));

test("readers who stall or come late get the same events as one who keeps up", inWorld(async (world) => {
  const api = await serve(world, ["--codex", built("drover-scripted-codex")]);
  await api.ok("PUT", "s", { history: "journal" });
  const [stalled, prompt, socket] = [await api.follow("s"), await api.follow("s"), await api.socket()];
  await socket.call("GET", "s/events");
  stalled.response.pause();
  socket.socket.pause();
  const write = `${JSON.stringify({ method: "other", params: { threadId: "$thread", filler: "$pad" } })}\n`;
  await api.ok("PUT", "s/turns/t", { prompt: script({ write, pad: 8000, times: 3000 }, { say: "done" }) });
  await prompt.until("native", 500);
  const late = await api.follow("s", "?after=250");
  await prompt.until("turn.finished");
  assert.ok(stalled.events.length < 3000 && socket.events.length < 3000);
  stalled.response.resume();
  socket.socket.resume();
  await Promise.all([stalled.until("turn.finished"), late.until("turn.finished"), eventually(() => socket.events.length >= prompt.events.length)]);
  assertGapless(prompt.events);
  for (const events of [stalled.events, socket.events, [...prompt.events.slice(0, 250), ...late.events]]) assert.deepEqual(events, prompt.events);
}));

test("an unused session is closed unseen, and an idle server exits", inWorld(async (world) => {
  const api = await serve(world, ["--idle-exit", "1", "--set", "timeouts.idle=0.1"]);
  await api.ok("PUT", "s");
  const reader = await api.follow("s");
  await api.turn("s", "a", "one");
  await eventually(async () => (await api.ok("GET", "s")).state === "stopped");
  assert.equal((await api.turn("s", "b", "two")).text, "Scripted answer 2 to: two");
  await reader.until("turn.finished", 2);
  await api.ok("PUT", "s/turns/c", { prompt: script({ run: "sleep 2; touch late" }) });
  reader.response.destroy();
  assert.equal(await Promise.race([api.child.exited, sleep(90_000, "still runs", { ref: false })]), 0);
  assert.ok(existsSync(join(world.workspace, "late")));
}));
