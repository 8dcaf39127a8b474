// @openai/codex-sdk starts one `codex exec` per turn and streams whole items. It has no other mode.
import { Codex } from "@openai/codex-sdk";
import { batchFromArguments, runBatch } from "./batch.js";

const batch = batchFromArguments();
const codex = new Codex({ codexPathOverride: batch.codex });

await runBatch(batch, () => {
  const thread = codex.startThread({ workingDirectory: batch.cwd, sandboxMode: "workspace-write" });
  // `run` consumes the event stream, and throws if the turn fails.
  return async (prompt) => (await thread.run(prompt)).finalResponse;
});
