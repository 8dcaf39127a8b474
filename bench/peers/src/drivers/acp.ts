// One ACP agent, whose command is the JSON list in BENCH_AGENT, serves every session.
import { spawn } from "node:child_process";
import { required } from "../options.js";
import { AcpConnection } from "./acp-connection.js";
import { batchFromArguments, runBatch } from "./batch.js";

interface SessionUpdate {
  sessionId: string;
  update: { sessionUpdate: string; content?: { text?: string } };
}

const batch = batchFromArguments();
const [program, ...args] = JSON.parse(required("agent", process.env.BENCH_AGENT)) as [string, ...string[]];
const adapter = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });

/** The chunks of each running turn's answer, by session id. */
const streaming = new Map<string, string[]>();
const agent = new AcpConnection(adapter.stdout, adapter.stdin, (method, params) => {
  if (method !== "session/update") return;
  const { sessionId, update } = params as SessionUpdate;
  if (update.sessionUpdate === "agent_message_chunk") streaming.get(sessionId)?.push(update.content?.text ?? "");
});

async function ask(sessionId: string, text: string): Promise<string> {
  const chunks: string[] = [];
  streaming.set(sessionId, chunks);
  const { stopReason } = await agent.request<{ stopReason: string }>("session/prompt", {
    sessionId,
    prompt: [{ type: "text", text }],
  });
  streaming.delete(sessionId);
  if (stopReason !== "end_turn") throw new Error(`the turn stopped with ${stopReason}`);
  return chunks.join("");
}

await agent.request("initialize", { protocolVersion: 1, clientCapabilities: {} });
await runBatch(batch, async (task) => {
  const { sessionId } = await agent.request<{ sessionId: string }>("session/new", { cwd: batch.cwd, mcpServers: [] });
  // For a session without a title, codex-acp makes one with an extra thread and model call.
  await agent.request("session/set_title", { sessionId, title: task.id });
  return (prompt) => ask(sessionId, prompt);
});
// codex-acp 2.14.1 idles for 2 s after its input ends. A signal stops it at once, and Codex follows.
adapter.kill("SIGTERM");
