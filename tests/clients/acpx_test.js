// The real acpx, which starts a new agent for each step.
import assert from "node:assert/strict";
import { existsSync, globSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { validate } from "./acp_client.js";
import { escalated } from "./acp_fixtures.js";
import { built, eventually, inWorld, root, script } from "./world.js";

const textOf = (messages) =>
  messages
    .filter(({ params }) => params?.update?.sessionUpdate === "agent_message_chunk")
    .map(({ params }) => params.update.content.text)
    .join("");

function acpxIn(world, flags = "") {
  const agent = `${built("drover")} acp --base-url ${world.modelUrl} ${flags}`;
  const run = (...args) =>
    world.run(process.execPath, [join(root, "node_modules/.bin/acpx"), "--agent", agent, "--ttl", "1", ...args]);

  /** Gives the messages of both sides, once the agent's have passed the schema. */
  const exchange = (...args) => {
    const messages = run("--format", "json", ...args)
      .trim()
      .split("\n")
      .map(JSON.parse);
    const methods = new Map();
    for (const message of messages) {
      if (message.method) methods.set(message.id, message.method);
      validate(message, methods.get(message.id));
    }
    return messages;
  };
  return { run, exchange };
}

test(
  "acpx keeps a session over its steps",
  inWorld(async (world) => {
    const { run, exchange } = acpxIn(world);
    // acpx's own process for the session outlives the agent a little, and fails a step that reaches it then.
    const isFree = () =>
      globSync(".acpx/queues/*.lock", { cwd: world.env.HOME }).length === 0 &&
      JSON.parse(world.run(built("drover"), ["sessions", "list", "--json"])).state === "stopped";
    run("sessions", "new");
    try {
      assert.equal(textOf(exchange("prompt", "One")), "Scripted answer 1 to: One");
      await eventually(isFree);
      run("set-mode", "read-only");
      run("set", "reasoning_effort", "high");
      const second = exchange("prompt", "Two");
      assert.equal(textOf(second), "Scripted answer 2 to: Two");
      assert.equal(second.find(({ result }) => result?.modes).result.modes.currentModeId, "read-only");
      assert.match(run("sessions", "list"), /One/);

      await eventually(isFree);
      run("--ttl", "60", "prompt", "--no-wait", script({ hang: true }));
      const lastTurn = () => {
        const { id } = JSON.parse(world.run(built("drover"), ["sessions", "list", "--json"]));
        return JSON.parse(world.run(built("drover"), ["sessions", "show", id, "--json"])).turns[2]?.status;
      };
      await eventually(() => lastTurn() === "running");
      assert.equal(globSync(".acpx/queues/*.lock", { cwd: world.env.HOME }).length, 1);
      run("cancel");
      await eventually(() => lastTurn() === "interrupted");
    } finally {
      run("sessions", "close");
      await eventually(isFree);
    }
  }),
);

test(
  "acpx approves a call, and fails with the model",
  inWorld(async (world) => {
    const { run, exchange } = acpxIn(world, "--mode workspace-write");
    const outside = join(world.dir, "outside");
    const messages = exchange("--approve-all", "exec", script(escalated(`touch ${outside}`), { say: "Done." }));
    assert.ok(messages.some(({ method }) => method === "session/request_permission"));
    assert.equal(textOf(messages), "Done.");
    assert.ok(existsSync(outside));
    assert.equal(run("--format", "quiet", "exec", "Hi").trim(), "Scripted answer 1 to: Hi");
    assert.throws(() => run("--format", "quiet", "exec", script({ status: 400, body: "Bad request." })), {
      status: 1,
      stdout: "",
      stderr: /Bad request/,
    });
  }),
);
