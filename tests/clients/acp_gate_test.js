// Modes, permissions, MCP servers, keys and `--codex-home` through the SDK's client, on real Codex.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pick, withAgents } from "./acp_client.js";
import { dial, escalated, httpServer, patch, stdioServer, watchModel } from "./acp_fixtures.js";
import { built, eventually, madeUpKey, script } from "./world.js";

const acpTest = (name, body) => test(name, { timeout: 240_000 }, withAgents(body));
const done = { say: "Went on." };

function renderHome(folder, files) {
  mkdirSync(folder, { recursive: true });
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  return { args: ["--codex-home", folder], url: null };
}

acpTest("each mode has its sandbox", async (connect, world) => {
  const client = await connect();
  const extra = join(world.dir, "extra");
  mkdirSync(extra);
  const session = await client.open("session/new", { additionalDirectories: [extra] });
  assert.equal(session.modes.currentModeId, "agent");
  const folders = [world.workspace, extra, world.dir];
  const writable = {
    "read-only": [false, false, false],
    agent: [true, true, false],
    "agent-full-access": [true, true, true],
    "workspace-write": [true, true, false],
  };
  for (const [modeId, expected] of Object.entries(writable)) {
    const files = folders.map((folder) => join(folder, modeId));
    // The prompt does not wait for the mode's answer.
    const change = session.call("session/set_mode", { modeId });
    await Promise.all([change, session.prompt(script({ run: `touch ${files.join(" ")}; true` }, done))]);
    assert.deepEqual(files.map(existsSync), expected, modeId);
    assert.equal(session.updates("current_mode_update").at(-1).currentModeId, modeId);
  }
  assert.deepEqual(client.permissions, []);

  const fenced = await connect({ args: ["--set", "session.filesystem=read-only"] });
  await assert.rejects((await fenced.open()).set("mode", "agent"), /filesystem/);
  const preset = await connect({ env: { INITIAL_AGENT_MODE: "read-only" } });
  assert.equal((await preset.open()).modes.currentModeId, "read-only");
});

acpTest("leaving the sandbox needs a yes, and a refusal lets the turn go on", async (connect, world) => {
  const client = await connect({ args: ["--mode", "workspace-write"] });
  const session = await client.open();
  const outside = join(world.dir, "outside");
  const attempt = async (answer) => {
    client.answer = answer;
    const { stopReason, said } = await session.prompt(script(escalated(`touch ${outside}`), done));
    return [stopReason, said, existsSync(outside)];
  };
  const refused = ["end_turn", "Went on.", false];
  assert.deepEqual(await attempt(() => pick("reject_once")), refused);
  assert.deepEqual(await attempt(() => pick("allow_always")), refused, "it was not offered");
  assert.deepEqual(await attempt(() => Promise.reject(new Error("no dialog"))), refused);
  const cancel = async () => (await session.cancel(), { outcome: { outcome: "cancelled" } });
  assert.equal((await attempt(cancel))[0], "cancelled");
  await session.set("approval_policy", "never");
  assert.deepEqual(await attempt(() => pick("allow_once")), refused);
  await session.set("approval_policy", "default");
  assert.deepEqual(await attempt(() => pick("allow_once")), ["end_turn", "Went on.", true]);

  assert.equal(client.permissions.length, 5);
  const { toolCall } = client.permissions[0];
  assert.equal(toolCall.toolCallId, session.updates("tool_call")[0].toolCallId);
  assert.equal(toolCall.title, `touch ${outside}`);
  assert.match(toolCall.content[0].content.text, /beyond the sandbox\. It must\./);
});

acpTest("full access asks under a policy, but not beyond the operator's", async (connect, world) => {
  const rules = 'session.approvals.rules=[{tool="shell",prefix="rm",permission="deny"}]';
  const client = await connect({
    args: ["--mode", "agent-full-access", "--approval-policy", "untrusted", "--set", rules],
  });
  const session = await client.open();
  client.answer = ({ toolCall }) => pick(toolCall.kind === "edit" ? "reject_once" : "allow_always");
  const touch = { run: "touch ../made" };
  const steps = [{ run: "ls" }, touch, touch, patch("*** Add File: no", "+x"), { run: "rm ../made" }];
  await session.prompt(script(...steps, done));
  assert.deepEqual(
    client.permissions.map(({ toolCall }) => toolCall.kind),
    ["execute", "edit"],
  );
  assert.equal(client.permissions[1].toolCall.content[0].newText, "x\n");
  assert.deepEqual(readdirSync(world.workspace), []);

  // Without the flags, it keeps the policy and the rules along with its full access.
  await client.exit();
  const plain = await connect();
  const resumed = await plain.open("session/resume", { sessionId: session.id });
  await resumed.prompt(script({ run: "touch asked" }, done));
  await resumed.set("approval_policy", "never");
  await resumed.prompt(script({ run: "touch free" }, { run: "rm ../made" }, done));
  assert.equal(plain.permissions.length, 1);
  assert.ok(existsSync(join(world.workspace, "free")) && existsSync(join(world.dir, "made")));
});

acpTest("the client's MCP servers pass the gate under codex-acp's names", async (connect, world) => {
  const client = await connect({ args: ["--mode", "workspace-write"] });
  const mcpServers = [stdioServer(world, "my tools"), await httpServer("web")];
  const session = await client.open("session/new", { mcpServers });
  const echo = async (server) =>
    (await session.prompt(script({ call: "echo", namespace: `mcp__${server}`, arguments: { word: "hi" } }))).said;
  assert.doesNotMatch(await echo("web"), /http hi/);
  client.answer = () => pick("allow_once");
  assert.match(await echo("web"), /http hi/);
  assert.match(await echo("my_tools"), /stdio hi/);
  const call = session.updates("tool_call").at(-1);
  assert.equal(call.title, "mcp.my_tools.echo");
  assert.deepEqual(call.rawInput, { server: "my_tools", tool: "echo", arguments: { word: "hi" } });
  assert.equal(client.permissions.at(-1).toolCall.title, call.title);

  await session.set("mode", "agent-full-access");
  assert.match(await echo("web"), /http hi/);
  assert.equal(client.permissions.length, 3);
  await session.set("approval_policy", "on-request");
  assert.match(await echo("web"), /http hi/);
  assert.equal(client.permissions.length, 4);
});

acpTest("a key can come from the client", async (connect, world) => {
  const model = await watchModel(world);
  const client = await connect({
    ...model,
    args: ["--set", "endpoints.default.api_key_env=OWN_KEY", "--mode", "agent-full-access"],
  });
  await assert.rejects(client.open(), { code: -32000, message: /OWN_KEY/ });
  await assert.rejects(client.call("authenticate", { methodId: "api-key" }), { code: -32000 });
  const apiKey = "sk-made-up-by-the-client";
  const authenticated = client.call("authenticate", { methodId: "api-key", _meta: { "api-key": { apiKey } } });
  const [, session] = await Promise.all([authenticated, client.open()]);
  const { said } = await session.prompt(script({ run: `echo "[$OWN_KEY]" sk-made-up-by-"the-client"` }));
  assert.match(said, /\[\] \[redacted\]/);
  assert.equal(model.requests[0].headers.authorization, `Bearer ${apiKey}`);

  const bare = await connect({ url: null, env: { OPENAI_API_KEY: "" } });
  await assert.rejects(bare.open(), { code: -32000, message: /codex login/ });
});

acpTest("--codex-home gives the provider, model, policy and sandbox", async (connect, world) => {
  const model = await watchModel(world);
  const config = `\ufeffprofile = "run"
    model_provider = "platform"
    approval_policy = "untrusted"
    sandbox_mode = "danger-full-access"
    hide_agent_reasoning = true
    [profiles.run]
    model = "gpt-5.5"
    model_reasoning_effort = "low"
    [model_providers.platform]
    name = "Platform"
    base_url = "${model.url}"
    env_key = "PLATFORM_KEY"
    query_params = { v = "1.2" }
    http_headers = { X-Team = "blue" }
    stream_max_retries = 1`.replaceAll("\n", "\r\n");
  const home = renderHome(join(world.dir, "codex"), { "config.toml": config });
  const env = { PLATFORM_KEY: "sk-made-up-platform" };
  const client = await connect({ ...home, env });
  const session = await client.open();
  assert.equal(session.modes.currentModeId, "agent-full-access");
  await session.prompt(script({ run: "touch asked" }, done));
  assert.equal(client.permissions.length, 1);
  const { body, headers, path } = model.requests[0];
  assert.deepEqual(
    [body.model, body.reasoning.effort, headers.authorization, headers["x-team"], path],
    ["gpt-5.5", "low", `Bearer ${env.PLATFORM_KEY}`, "blue", "/v1/responses?v=1.2"],
  );
  await eventually(() => client.process.errors.includes("no effect: hide_agent_reasoning"));
  assert.deepEqual(readdirSync(home.args[1]), ["config.toml"]);

  const flagged = await (await connect({ args: [...home.args, "--sandbox", "read-only"], env })).open();
  assert.equal(flagged.modes.currentModeId, "read-only");
  await flagged.prompt("This goes to --base-url.");
  assert.equal(model.requests.length, 2);
});

acpTest("--codex-home's login and token work, and are hidden even in the workspace", async (connect, world) => {
  const model = await watchModel(world);
  const [login, token] = ["sk-made-up-login", "sk-made-up-token"];
  const provider = `model_provider = "p"\n[model_providers.p]\nbase_url = "${model.url}"\n`;
  for (const [folder, line, key] of [
    [".codex", "requires_openai_auth = true", login],
    ["rendered/home", `experimental_bearer_token = "${token}"`, token],
  ]) {
    const files = {
      "auth.json": JSON.stringify({ OPENAI_API_KEY: login }),
      "config.toml": provider + line,
      "notes.txt": "visible",
    };
    const session = await (await connect(renderHome(join(world.workspace, folder), files))).open();
    const { said } = await session.prompt(script({ run: `cat ${folder}/*; true` }));
    assert.match(said, /visible/);
    assert.doesNotMatch(JSON.stringify(model.requests.at(-1).body), /sk-made-up|model_providers/);
    assert.equal(model.requests.at(-1).headers.authorization, `Bearer ${key}`);
    const stored = JSON.parse(world.run(built("drover"), ["sessions", "show", session.id, "--json"]));
    assert.equal(stored.settings.history, key === login ? "native" : "journal");
  }
  assert.ok(!JSON.stringify(model.requests).includes(madeUpKey));
});

acpTest("--codex-home gives no more than its sandbox keys say", async (connect, world) => {
  const start = (config) => {
    const { args } = renderHome(join(world.dir, "codex"), { "config.toml": config });
    return connect({ args });
  };
  const reaches = async (session) => /reached/.test((await session.prompt(script({ run: dial(world) }))).said);
  const client = await start('[sandbox_workspace_write]\nnetwork_access = true\nwritable_roots = ["/no/such"]');
  const session = await client.open();
  await eventually(() => client.process.errors.includes("/no/such"));
  assert.ok(await reaches(session));
  await session.set("mode", "read-only");
  assert.ok(!(await reaches(session)));
  await session.set("mode", "agent");
  assert.ok(await reaches(session));
  await client.exit();

  const later = await start('default_permissions = ":read-only"');
  assert.equal((await later.open()).modes.currentModeId, "read-only");
  assert.ok(!(await reaches(await later.open("session/resume", { sessionId: session.id }))));
});

acpTest("a bad --codex-home or mode stops the agent before it writes to stdout", async (connect, world) => {
  const home = (config) => renderHome(join(world.dir, "codex"), { "config.toml": config }).args;
  const stops = async (args, cause) => {
    const agent = world.start(["acp", ...args]);
    const output = agent.stdout.toArray();
    assert.equal(await agent.exited, 2);
    assert.match(agent.errors, cause);
    assert.deepEqual(await output, []);
  };
  await stops(["--codex-home", "missing"], /missing is not a folder/);
  await stops(["--mode", "yolo"], /no mode `yolo`/);
  await stops(home("\nmodel = "), /config\.toml, line 2/);
  await stops(home('model_provider = "gone"'), /config\.toml: .*`gone`/);
  await stops(home('sandbox_mode = "none"'), /sandbox_mode/);
  await stops(home('default_permissions = "own"'), /default_permissions/);
  await stops(home('approvals_reviewer = "me"'), /approvals_reviewer/);
  await stops(home('approval_policy = "maybe"'), /`maybe`/);
  await stops(home('model_provider = "p"\nmodel_providers.p.wire_api = "chat"'), /wire_api/);
});
