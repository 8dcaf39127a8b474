import { join } from "node:path";
import { listModels } from "ai-sdk-provider-codex-cli";
import { configureCodexHome } from "./codex-home.js";
import type { Environment, Stage } from "./stage.js";

/** How to start a contender. The arguments that all of them take, those of `drover batch`, follow `command`. */
export interface Launch {
  command: string[];
  env: Environment;
  /** Text that the contender puts before the first prompt of a session. */
  firstPromptPrefix?: string;
}

export interface Contender {
  /** For a peer, its npm package. */
  name: string;
  /** Runs once per workload, unmeasured. `stateDir` starts empty and is kept from the warm-up to the last run. */
  prepare(stage: Stage, stateDir: string): Launch | Promise<Launch>;
}

export const drover: Contender = {
  name: "Drover",
  prepare: ({ programs, model, env }, stateDir) => ({
    command: [programs.drover, "batch", "--base-url", model.baseUrl, "--state-dir", stateDir],
    env,
  }),
};

function prepareDriver(script: string, stage: Stage, codexHome: string): Launch {
  configureCodexHome(codexHome, stage.model.baseUrl);
  return {
    command: [process.execPath, join(import.meta.dirname, "drivers", script)],
    env: { ...stage.env, CODEX_HOME: codexHome },
  };
}

/** The provider needs a model's name. Codex's default is looked up here, so that the lookup is not measured. */
async function prepareAiSdk(stage: Stage, codexHome: string): Promise<Launch> {
  const { command, env } = prepareDriver("ai-sdk.js", stage, codexHome);
  const { defaultModel } = await listModels({ codexPath: stage.programs.codex, cwd: stage.workspace, env });
  if (!defaultModel) throw new Error("Codex lists no default model");
  return { command, env: { ...env, BENCH_MODEL: defaultModel.id }, firstPromptPrefix: "User: " };
}

export const peers: readonly Contender[] = [
  { name: "@openai/codex-sdk", prepare: (stage, home) => prepareDriver("codex-sdk.js", stage, home) },
  { name: "@agentclientprotocol/codex-acp", prepare: (stage, home) => prepareDriver("codex-acp.js", stage, home) },
  { name: "ai-sdk-provider-codex-cli", prepare: prepareAiSdk },
];
