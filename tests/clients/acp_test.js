// Sessions and turns through the SDK's client, on real Codex.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { text, validate, withAgents } from "./acp_client.js";
import { codexesOf, descendants, patch, png, watchModel } from "./acp_fixtures.js";
import { eventually, script } from "./world.js";

const acpTest = (name, body) => test(name, { timeout: 240_000 }, withAgents(body));
const current = (options) => Object.fromEntries(options.map(({ id, currentValue }) => [id, currentValue]));

test("the schema check refuses what is not ACP", () => {
  const update = { sessionUpdate: "tool_call", toolCallId: "c" };
  assert.throws(() => validate({ jsonrpc: "2.0", method: "session/update", params: { sessionId: "s", update } }));
  assert.throws(() => validate({ jsonrpc: "2.0", id: 1, result: { stopReason: "done" } }, "session/prompt"));
});

acpTest("a conversation makes one model call a turn, and its choices survive a restart", async (connect, world) => {
  const model = await watchModel(world);
  const first = await connect(model);
  assert.equal(first.introduction.protocolVersion, 1);
  const session = await first.open("session/new", { systemPrompt: { mode: "append", content: [text("Be terse.")] } });
  assert.deepEqual(
    session.modes.availableModes.map(({ id }) => id),
    ["read-only", "workspace-write", "agent", "agent-full-access"],
  );
  assert.deepEqual(await session.prompt("Hello\nthere"), {
    stopReason: "end_turn",
    usage: { totalTokens: 110, inputTokens: 60, cachedReadTokens: 40, outputTokens: 10, thoughtTokens: 3 },
    said: "Scripted answer 1 to: Hello\nthere",
  });
  assert.equal(session.updates("usage_update")[0].used, 110);
  assert.equal(session.updates("session_info_update")[0].title, "Hello");
  await session.set("reasoning_effort", "high");
  await session.call("session/set_mode", { modeId: "agent" });
  await first.exit();

  const resumed = await (await connect(model)).open("session/resume", { sessionId: session.id });
  assert.equal(resumed.said(), "");
  assert.deepEqual(current(resumed.configOptions), {
    ...current(session.configOptions),
    mode: "agent",
    reasoning_effort: "high",
  });
  assert.equal((await resumed.prompt("Again")).said, "Scripted answer 2 to: Again");
  const [one, two, ...others] = model.requests.map(({ body }) => body);
  assert.deepEqual(others, []);
  assert.equal(two.reasoning.effort, "high");

  assert.match(JSON.stringify(one), /Be terse\./);

  const other = resumed.configOptions.find(({ id }) => id === "model").options[1].value;
  await resumed.set("model", other);
  assert.equal((await resumed.prompt("More")).said, "Scripted answer 3 to: More");
  assert.equal(model.requests[2].body.model, other);
  assert.equal((await resumed.prompt("/compact")).stopReason, "end_turn");
  assert.ok(resumed.updates("notice").some(({ _meta }) => _meta.kind === "compacted"));
});

acpTest("a session loses its prompt cache once at most", async (connect, world) => {
  const model = await watchModel(world);
  const options = { ...model, args: ["--set", "timeouts.idle=1"] };
  const events = {
    nothing: (session) =>
      Promise.all(session.configOptions.map(({ id, currentValue }) => session.set(id, currentValue))),
    async cancel(session) {
      const [asked, turn] = [model.requests.length, session.prompt(script({ hang: true }))];
      await eventually(() => model.requests.length > asked);
      await session.cancel();
      await turn;
    },
    mode: (session, round) => session.set("mode", round === 1 ? "read-only" : "agent"),
    idle: () => sleep(1500),
    async restart(session) {
      await session.client.exit();
      Object.assign(session, await (await connect(model)).open("session/resume", { sessionId: session.id }));
    },
  };
  const keyChanges = async (session, event) => {
    const keys = [];
    for (const round of [0, 1, 2]) {
      if (round > 0) await event(session, round);
      assert.equal((await session.prompt("Hi")).said, `Scripted answer ${round + 1} to: Hi`);
      keys.push(model.requests.at(-1).body.prompt_cache_key);
    }
    await session.client.exit();
    return [keys[1] !== keys[0], keys[2] !== keys[1]];
  };
  for (const [name, event] of Object.entries(events)) {
    const session = await (await connect(name === "idle" ? options : model)).open();
    assert.deepEqual(await keyChanges(session, event), [name !== "nothing", false], name);
  }
  const native = await (await connect({ ...model, args: ["--set", "session.history=native"] })).open();
  assert.deepEqual(await keyChanges(native, events.cancel), [false, false]);
  // As under acpx, whose first prompt goes to a second agent.
  const resumed = await (await connect(model)).open();
  await events.restart(resumed);
  assert.deepEqual(await keyChanges(resumed, events.restart), [false, false]);
});

acpTest(
  "images, links and embedded files reach the model; sessions load, fork, list and go",
  async (connect, world) => {
    const model = await watchModel(world);
    const first = await connect(model);
    const session = await first.open();
    await session.prompt(
      "See ",
      { type: "resource_link", name: "a.txt", uri: "file:///a.txt" },
      { type: "resource", resource: { uri: "file:///b.txt", text: "bee ünï" } },
      { type: "resource", resource: { uri: "file:///c.png", mimeType: "image/png", blob: png } },
      { type: "image", mimeType: "image/png", data: png },
    );
    const parts = model.requests[0].body.input.at(-1).content;
    const asked = 'See [@a.txt](file:///a.txt)\n<context ref="file:///b.txt">\nbee ünï\n</context>';
    assert.equal(parts.filter(({ type }) => type === "input_image").length, 2);
    assert.equal(parts.at(-1).text, asked);
    await session.prompt(script({ run: "echo ran" }, { say: "Done." }));
    await assert.rejects((await connect(model)).open("session/load", { sessionId: session.id }), (error) => {
      return error.code === -32603 && error.data.code === "session_busy";
    });
    await first.exit();

    const client = await connect({ ...model, capabilities: {} });
    const loaded = await client.open("session/load", { sessionId: session.id });
    const replay = client.messages.slice(
      0,
      client.messages.findIndex(({ result }) => result?.modes),
    );
    assert.deepEqual(
      replay.flatMap(({ params }) => params?.update.sessionUpdate.split("_")[0] ?? []),
      ["user", "user", "user", "agent", "user", "tool", "tool", "agent"],
    );
    assert.deepEqual(loaded.updates("user_message_chunk")[0].content, {
      type: "image",
      mimeType: "image/png",
      data: png,
    });
    assert.equal(loaded.said(), session.said());
    assert.equal(loaded.updates("tool_call_update")[0].content[0].content.text, "```\nran\n```");

    const elsewhere = join(world.dir, "elsewhere");
    mkdirSync(elsewhere);
    await assert.rejects(client.open("session/fork", { sessionId: session.id, cwd: "/no/such" }), /not a folder/);
    const fork = await client.open("session/fork", { sessionId: session.id, cwd: elsewhere });
    assert.match((await fork.prompt(script({ run: "pwd" }))).said, /elsewhere/);
    assert.equal((await loaded.prompt("On")).said, "Scripted answer 3 to: On");
    await fork.call("session/set_title", { title: "Forked" });
    const listed = async (params) => (await client.call("session/list", params)).sessions;
    assert.deepEqual((await listed()).map(({ title }) => title).sort(), ["Forked", "See"]);
    assert.deepEqual(
      (await listed({ cwd: `${elsewhere}/` })).map(({ sessionId }) => sessionId),
      [fork.id],
    );

    await loaded.call("session/close");
    await assert.rejects(loaded.prompt("Closed"), { code: -32002 });
    await loaded.call("session/delete");
    await assert.rejects(client.open("session/resume", { sessionId: session.id }), { code: -32002 });
    assert.equal((await listed()).length, 1);
    const again = await client.open("session/load", { sessionId: fork.id, cwd: elsewhere });
    assert.equal((await again.prompt("Still")).said, "Scripted answer 4 to: Still");
  },
);

acpTest("a list comes in pages", async (connect) => {
  const client = await connect();
  const made = await Promise.all(Array.from({ length: 103 }, () => client.open()));
  const first = await client.call("session/list");
  const rest = await client.call("session/list", { cursor: first.nextCursor });
  assert.deepEqual([first.sessions.length, rest.nextCursor], [100, undefined]);
  const ids = [...first.sessions, ...rest.sessions].map(({ sessionId }) => sessionId);
  assert.deepEqual(ids.sort(), made.map(({ id }) => id).sort());
});

acpTest("thoughts, plans, diffs and terminals are updates", async (connect, world) => {
  const [edited, added] = ["old.txt", "new.txt"].map((name) => join(world.workspace, name));
  writeFileSync(edited, "one\ntwo\n");
  const args = ["--set", "session.config.tools.update_plan.enabled=true"];
  const session = await (await connect({ args })).open();
  const { said } = await session.prompt(
    script(
      { think: "Hm.", call: "update_plan", arguments: { plan: [{ step: "Edit", status: "in_progress" }] } },
      patch("*** Add File: new.txt", "+fresh", "*** Update File: old.txt", "@@", " one", "-two", "+2"),
      { run: "sleep 1; echo early; sleep 1; echo late; exit 3" },
      { say: "Done." },
    ),
  );
  assert.equal(said, "Done.");
  assert.equal(session.updates("agent_thought_chunk")[0].content.text, "Hm.");
  assert.deepEqual(session.updates("plan")[0].entries, [
    { content: "Edit", priority: "medium", status: "in_progress" },
  ]);
  const [edit, command] = session.updates("tool_call");
  assert.deepEqual(edit.content, [
    { type: "diff", path: added, oldText: null, newText: "fresh\n" },
    { type: "diff", path: edited, oldText: "one\ntwo\n", newText: "one\n2\n" },
  ]);
  assert.equal(command.title, "sleep 1; echo early; sleep 1; echo late; exit 3");
  assert.deepEqual(command.content, [{ type: "terminal", terminalId: command._meta.terminal_info.terminal_id }]);
  const later = session.updates("tool_call_update").filter(({ toolCallId }) => toolCallId === command.toolCallId);
  assert.equal(later.map(({ _meta }) => _meta.terminal_output?.data ?? "").join(""), "early\nlate\n");
  assert.ok(later.length > 1 && later.at(-1)._meta.terminal_exit);
  assert.equal(later.at(-1).status, "failed");
});

acpTest("overlapping prompts do not mix, and sessions share one Codex", async (connect) => {
  const client = await connect();
  const sessions = await Promise.all([client.open(), client.open()]);
  const from = client.messages.length;
  await Promise.all(sessions.flatMap((session, s) => ["a", "b", "c"].map((word) => session.prompt(word + s))));
  for (const [s, session] of sessions.entries())
    assert.equal(session.said(), ["a", "b", "c"].map((word, n) => `Scripted answer ${n + 1} to: ${word}${s}`).join(""));
  // Each prompt's answer stands between its text and the next one's.
  const firstId = Math.min(...client.messages.slice(from).flatMap(({ id }) => id ?? []));
  const order = client.messages.flatMap((message) => {
    return sessions[0].said([message]) ? "text" : message.id >= firstId && message.id < firstId + 3 ? "end" : [];
  });
  assert.deepEqual(order, ["text", "end", "text", "end", "text", "end"]);
  assert.equal(codexesOf(client).length, 1);
});

acpTest("a cancel ends the turn, its command and the prompts that wait", async (connect) => {
  const client = await connect();
  const session = await client.open();
  const sleeps = () => descendants(client.process.pid).some(({ args }) => args[1] === "271");
  const turns = [session.prompt(script({ run: "sleep 271" }, { hang: true })), session.prompt("Waiting")];
  await eventually(sleeps);
  await session.cancel();
  const after = session.prompt("After");
  for (const turn of turns) assert.equal((await turn).stopReason, "cancelled");
  assert.match((await after).said, /to: After$/);
  assert.ok(!sleeps());

  const closed = session.prompt(script({ hang: true }));
  await session.call("session/close");
  assert.equal((await closed).stopReason, "cancelled");

  const last = await client.open();
  const abort = new AbortController();
  const params = { sessionId: last.id, prompt: [text(script({ say: "Begun", hang: true }))] };
  const withdrawn = client.agent.request("session/prompt", params, { cancellationSignal: abort.signal });
  await eventually(last.said);
  abort.abort();
  assert.equal((await withdrawn).stopReason, "cancelled");
  const cut = last.prompt(script({ run: "sleep 271" }, { hang: true }));
  await eventually(sleeps);
  const started = descendants(client.process.pid);
  await client.exit();
  assert.equal((await cut).stopReason, "cancelled");
  await eventually(() => started.every(({ pid }) => !existsSync(`/proc/${pid}/fd/0`)));
});

acpTest("$/cancel_request finds a prompt that has no turn yet", async (connect) => {
  const client = await connect();
  const session = await client.open();
  const params = { sessionId: session.id, prompt: [text(script({ hang: true }))] };
  const messages = [
    { jsonrpc: "2.0", id: 900, method: "session/prompt", params },
    { jsonrpc: "2.0", method: "$/cancel_request", params: { requestId: 900 } },
  ];
  client.write(messages.map((message) => `${JSON.stringify(message)}\n`).join(""));
  const { result } = await eventually(() => client.messages.find(({ id }) => id === 900));
  assert.equal(result.stopReason, "cancelled");
});

acpTest("set_model takes codex-acp's MODEL[EFFORT]", async (connect, world) => {
  const model = await watchModel(world);
  const session = await (await connect(model)).open();
  await session.call("session/set_model", { modelId: "gpt-5.5[high]" });
  await assert.rejects(session.call("session/set_model", { modelId: "gpt-5.5[vast]" }), { code: -32602 });
  await session.prompt("Hi");
  const { body } = model.requests[0];
  assert.deepEqual([body.model, body.reasoning.effort], ["gpt-5.5", "high"]);
});

acpTest("steering joins a turn, or begins one", async (connect, world) => {
  const session = await (await connect()).open();
  const steer = async (words, _meta) =>
    (await session.call("_session/steering", { prompt: [text(words)], _meta })).outcome;
  assert.equal(await steer("No", { steering: { idleBehavior: "promptRequired" } }), "promptRequired");
  const turn = session.prompt(script({ run: "until [ -e go ]; do sleep 0.1; done" }, { hang: true }));
  await eventually(() => session.updates("tool_call").length);
  assert.equal(await steer("Turn left"), "injected");
  writeFileSync(join(world.workspace, "go"), "");
  assert.equal((await turn).said, "Scripted answer 1 to: Turn left");
  assert.equal(await steer("Idle"), "startedNewTurn");
  await eventually(() => session.said().endsWith("Scripted answer 2 to: Idle"));
});

acpTest("errors and warnings are never text, and a crash of Codex is recovered", async (connect, world) => {
  const client = await connect({ args: ["--model", "made-up"] });
  const session = await client.open();
  const body = { error: { code: "context_length_exceeded", message: "Too long." } };
  await assert.rejects(session.prompt(script({ status: 400, body })), (error) => {
    return error.code === -32603 && error.data.code === "context_length_exceeded";
  });
  assert.equal(session.said(), "");
  assert.match(session.updates("notice")[0].title, /made-up/);

  const turn = session.prompt(script({ run: "echo x >> runs" }, { think: "Hm.", say: "", hang: "once" }));
  await eventually(() => session.updates("agent_thought_chunk").length);
  process.kill(codexesOf(client)[0].pid, "SIGKILL");
  assert.equal((await turn).stopReason, "end_turn");
  assert.ok(session.updates("notice").some(({ _meta }) => _meta.kind === "recovered"));
  assert.equal(readFileSync(join(world.workspace, "runs"), "utf8"), "x\n");

  const plain = await connect({ args: ["--model", "made-up"], capabilities: {} });
  const quiet = await plain.open();
  assert.equal((await quiet.prompt("Hi")).said, "Scripted answer 1 to: Hi");
  assert.deepEqual(quiet.updates("notice"), []);
  await eventually(() => plain.process.errors.includes("made-up"));
});

acpTest("a session outlives SIGKILL in a turn", async (connect) => {
  const client = await connect();
  const session = await client.open();
  await session.prompt("One");
  const lost = assert.rejects(session.prompt(script({ think: "Hm.", say: "", hang: true })));
  await eventually(() => session.updates("agent_thought_chunk").length);
  client.process.kill("SIGKILL");
  await lost;
  const loaded = await (await connect()).open("session/load", { sessionId: session.id });
  assert.equal(loaded.said(), "Scripted answer 1 to: One");
  assert.equal((await loaded.prompt("Two")).said, "Scripted answer 2 to: Two");
});

acpTest("a client that stops reading holds up no turn, and loses nothing", async (connect, world) => {
  const client = await connect();
  const session = await client.open();
  client.lines.pause();
  const piece = "0123456789".repeat(100);
  const turns = [1, 2].map((n) => session.prompt(script({ say: piece + n, times: 2000 })));
  const show = () => JSON.parse(world.run(client.process.spawnfile, ["sessions", "show", session.id, "--json"]));
  await eventually(() => show().turns?.[1]?.status === "completed");
  client.lines.resume();
  await Promise.all(turns);
  const whole = `${piece}1`.repeat(2000) + `${piece}2`.repeat(2000);
  assert.ok(session.said() === whole);
  client.messages.length = 0;
  assert.ok((await client.open("session/load", { sessionId: session.id })).said() === whole);
});

acpTest("bad input gets an error that names the cause", async (connect) => {
  const client = await connect();
  const session = await client.open();
  const invalid = (call, message) => assert.rejects(call, { code: -32602, message });
  await assert.rejects(client.call("no/such"), { code: -32601 });
  await invalid(client.open("session/new", { cwd: "relative" }), /absolute/);
  await invalid(client.open("session/new", { mcpServers: [{ type: "sse", name: "s", url: "", headers: [] }] }), /sse/);
  await invalid(client.call("session/list", { cursor: "x" }), /cursor/);
  await invalid(session.prompt(), /empty/);
  await invalid(session.prompt({ type: "audio", mimeType: "audio/wav", data: "" }), /audio/);
  await invalid(session.prompt({ type: "image", mimeType: "image/png", data: "AAAA" }), /not a PNG/);
  await invalid(session.set("mode", "yolo"), /agent-full-access/);
  await invalid(session.set("reasoning_effort", "vast"), /vast/);
  await invalid(session.set("colour", "red"), /colour/);
  await assert.rejects(session.prompt("x".repeat(65 << 20)), /64 MiB/);
  await assert.rejects(session.prompt("\ud83d"), { code: -32700 });
  await assert.rejects(client.open("session/resume", { sessionId: session.id, cwd: "/no/such" }), { code: -32603 });
  await assert.rejects(client.open("session/load", { sessionId: "unknown" }), { code: -32002 });
  client.write("\r\nnot json\n[]\n");
  const resumed = await client.open("session/resume", { sessionId: session.id });
  const nameless = client.messages.filter(({ id }) => id === null).map(({ error }) => error.code);
  assert.deepEqual(nameless, [-32700, -32600]);
  assert.equal((await resumed.prompt("Fine")).said, "Scripted answer 1 to: Fine");
});
