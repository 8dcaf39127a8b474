import { join } from "node:path";
import { fileURLToPath } from "node:url";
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

const driver = (script: string): string[] => [process.execPath, join(import.meta.dirname, "drivers", script)];

export const droverAcp: Contender = {
  name: "drover acp",
  prepare: ({ programs, model, env }, stateDir) => {
    const flags = ["--base-url", model.baseUrl, "--state-dir", stateDir, "--codex", programs.codex];
    return {
      command: driver("acp.js"),
      env: { ...env, BENCH_AGENT: JSON.stringify([programs.drover, "acp", ...flags]) },
    };
  },
};

function prepareDriver(script: string, stage: Stage, codexHome: string): Launch {
  configureCodexHome(codexHome, stage.model.baseUrl);
  return { command: driver(script), env: { ...stage.env, CODEX_HOME: codexHome } };
}

/** The provider needs a model's name. Codex's default is looked up here, so that the lookup is not measured. */
async function prepareAiSdk(stage: Stage, codexHome: string): Promise<Launch> {
  const { command, env } = prepareDriver("ai-sdk.js", stage, codexHome);
  const { defaultModel } = await listModels({ codexPath: stage.programs.codex, cwd: stage.workspace, env });
  if (!defaultModel) throw new Error("Codex lists no default model");
  return { command, env: { ...env, BENCH_MODEL: defaultModel.id }, firstPromptPrefix: "User: " };
}

export const codexAcp: Contender = {
  name: "@agentclientprotocol/codex-acp",
  prepare: (stage, home) => {
    const { command, env } = prepareDriver("acp.js", stage, home);
    const agent = [process.execPath, fileURLToPath(import.meta.resolve("@agentclientprotocol/codex-acp"))];
    const own = { CODEX_PATH: stage.programs.codex, INITIAL_AGENT_MODE: "workspace-write", NO_BROWSER: "1" };
    return { command, env: { ...env, ...own, BENCH_AGENT: JSON.stringify(agent) } };
  },
};

export const peers: readonly Contender[] = [
  { name: "@openai/codex-sdk", prepare: (stage, home) => prepareDriver("codex-sdk.js", stage, home) },
  codexAcp,
  { name: "ai-sdk-provider-codex-cli", prepare: prepareAiSdk },
];
