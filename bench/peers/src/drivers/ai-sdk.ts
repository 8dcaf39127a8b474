// ai-sdk-provider-codex-cli in app-server mode: one Codex serves every session of a folder.
import { streamText } from "ai";
import { createCodexAppServer } from "ai-sdk-provider-codex-cli";
import { batchFromArguments, runBatch } from "./batch.js";

const batch = batchFromArguments();
const provider = createCodexAppServer({
  defaultSettings: {
    codexPath: batch.codex,
    cwd: batch.cwd,
    sandboxPolicy: "workspace-write",
    approvalPolicy: "never",
    logger: false,
  },
});

await runBatch(batch, (task) => {
  // A model object remembers one persistent thread, so each session needs its own.
  const model = provider(process.env.BENCH_MODEL ?? "");
  // Stateless threads are ephemeral and cheaper, but cannot be continued.
  const threadMode = task.prompts.length === 1 ? "stateless" : "persistent";
  return async (prompt) => {
    const { textStream } = streamText({ model, prompt, providerOptions: { "codex-app-server": { threadMode } } });
    let answer = "";
    for await (const delta of textStream) answer += delta;
    return answer;
  };
});
await provider.close();
