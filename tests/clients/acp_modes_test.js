// Who decides what in each mode, on real Codex. The tables are what codex-acp 2.14 does.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pick, withAgents } from "./acp_client.js";
import { dial, escalated, httpServer, patch, watchModel } from "./acp_fixtures.js";
import { built, eventually, script } from "./world.js";

const acpTest = (name, body) => test(name, { timeout: 240_000 }, withAgents(body));
const mcpCall = (call) => ({ call, namespace: "mcp__web", arguments: { word: "hi" } });
const reviewsIn = (session) => session.updates("tool_call").filter(({ title }) => title === "Guardian Review");

/** Tells for each kind of call who let it run (`client`, `reviewer` or `free`), or `refused`. */
async function decisions(session, world) {
  const { client } = session;
  client.answer = () => pick("allow_once");
  const calls = {
    escalation: [escalated(dial(world)), /reached/],
    removal: [{ run: "rm -rf junk; echo $((6 * 7))nd" }, /42nd/],
    patch: [patch(`*** Add File: ${join(world.dir, "outside")}`, "+x"), /Success/],
    mcp: [mcpCall("echo"), /http hi/],
    read: [mcpCall("peek"), /http hi/],
  };
  const found = [];
  for (const [step, success] of Object.values(calls)) {
    const [asked, reviewed] = [client.permissions.length, reviewsIn(session).length];
    const { said } = await session.prompt(script(step));
    const by = [client.permissions.length > asked && "client", reviewsIn(session).length > reviewed && "reviewer"];
    found.push(success.test(said) ? by.filter(Boolean).join() || "free" : "refused");
  }
  return found.join(" ");
}

acpTest("each mode leaves the same calls to the client and the reviewer as in codex-acp", async (connect, world) => {
  const session = await (await connect()).open("session/new", { mcpServers: [await httpServer("web")] });
  for (const [mode, policy, expected] of [
    ["agent", "default", "reviewer reviewer reviewer reviewer free"],
    ["workspace-write", "default", "client client client client free"],
    ["read-only", "default", "client client client client free"],
    ["read-only", "never", "refused refused refused refused free"],
    ["agent-full-access", "default", "refused refused free free free"],
    ["agent-full-access", "on-request", "free client free client free"],
  ]) {
    await session.set("mode", mode);
    await session.set("approval_policy", policy);
    assert.equal(await decisions(session, world), expected, `${mode}, ${policy}`);
  }
});

acpTest("the reviewer's calls and decisions are shown, and the hidden paths stay hidden", async (connect, world) => {
  const model = await watchModel(world);
  const client = await connect({ ...model, args: ["--set", "session.history=native"] });
  const session = await client.open();
  const [safe, risky] = ["safe", "risky"].map((name) => join(world.dir, name));
  const { said } = await session.prompt(
    script(escalated(`touch ${risky}`), escalated(`touch ${safe}; head -c 15 ${world.state}/journal.sqlite`)),
  );
  assert.deepEqual([risky, safe].map(existsSync), [false, true]);
  assert.match(said, /Permission denied/);
  assert.match((await session.prompt(script({ run: dial(world) }))).said, /kept/);

  const ends = reviewsIn(session).map(({ toolCallId }) =>
    session.updates("tool_call_update").find((update) => update.toolCallId === toolCallId),
  );
  assert.deepEqual(
    ends.map(({ status }) => status),
    ["failed", "completed"],
  );
  assert.match(ends[0].content[0].content.text, /Rationale: Scripted review/);
  assert.equal(model.requests.filter(({ headers }) => headers["x-openai-subagent"]).length, 2);
  const events = world.run(built("drover"), ["sessions", "events", session.id]).trim().split("\n").map(JSON.parse);
  assert.deepEqual(
    events.filter(({ type }) => type === "approval.resolved").map(({ decision, by }) => `${decision} by ${by}`),
    ["deny by reviewer", "allow by reviewer"],
  );

  const puzzled = session.prompt(script(escalated(`touch ${world.dir}/puzzling`)));
  await eventually(() => reviewsIn(session).length === 3);
  await session.cancel();
  assert.equal((await puzzled).stopReason, "cancelled");
  assert.ok(!existsSync(join(world.dir, "puzzling")));
  assert.deepEqual(client.permissions, []);

  // The reviewer has a thread of its own, which quotes the conversation.
  const neighbour = await client.open();
  await neighbour.prompt(script(escalated("true")));
  const rollouts = () => world.run("find", [world.state, "-name", "rollout-*.jsonl"]).match(/\n/g)?.length ?? 0;
  assert.equal(rollouts(), 4);
  await session.call("session/delete");
  assert.equal(rollouts(), 2);
});

acpTest("the operator's rules and network win over the reviewer", async (connect, world) => {
  const start = async (rule, ...more) => {
    const args = ["--mode", "agent", "--set", `session.approvals.rules=[{${rule},permission="deny"}]`, ...more];
    return (await connect({ args })).open("session/new", { mcpServers: [await httpServer("web")] });
  };
  assert.equal(await decisions(await start('tool="shell",prefix="rm"'), world), "client refused client client free");
  const offline = await start('tool="mcp.web.echo"', "--set", "session.network=false");
  assert.equal(await decisions(offline, world), "refused client client refused free");
  await offline.set("approval_policy", "never");
  assert.equal(await decisions(offline, world), "refused refused refused refused free");
});

acpTest("the default mode is agent, until a setting speaks of the sandbox or approvals", async (connect, world) => {
  const modeOf = async (args, method, params) => {
    const client = await connect({ args });
    const session = await client.open(method, params);
    await client.exit();
    return [session.modes.currentModeId, session.id];
  };
  const [first, sessionId] = await modeOf([]);
  assert.equal(first, "agent");
  assert.equal((await modeOf([], "session/resume", { sessionId }))[0], "agent");
  assert.equal((await modeOf(["--sandbox", "workspace-write"], "session/resume", { sessionId }))[0], "workspace-write");
  assert.equal((await modeOf([], "session/resume", { sessionId }))[0], "workspace-write");

  const home = join(world.dir, "codex");
  mkdirSync(home);
  for (const [config, expected] of [
    ["", "agent"],
    ['approval_policy = "on-request"', "workspace-write"],
    ['sandbox_mode = "workspace-write"\napprovals_reviewer = "auto_review"', "agent"],
  ]) {
    writeFileSync(join(home, "config.toml"), config);
    assert.equal((await modeOf(["--codex-home", home]))[0], expected, config);
  }
});
