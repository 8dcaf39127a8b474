import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { writeJsonLines, type Task } from "./batch-files.js";
import { makeCertificates } from "./certificates.js";
import { startMockModel, type MockModel } from "./mock-model.js";
import type { Programs } from "./options.js";
import { tasksOf, type Workload } from "./workloads.js";

export type Environment = Record<string, string>;

/** What all contenders share for one workload. */
export interface Stage {
  programs: Programs;
  workload: Workload;
  dir: string;
  /** An empty git repository. */
  workspace: string;
  tasks: Task[];
  tasksFile: string;
  env: Environment;
  model: MockModel;
}

/** Built from nothing, so that no proxy, certificate, login or tuning setting of the caller reaches a contender. */
function cleanEnvironment(home: string): Environment {
  return {
    PATH: process.env.PATH ?? "/usr/bin:/bin",
    HOME: home,
    LANG: "C.UTF-8",
    OPENAI_API_KEY: "sk-benchmark-made-up",
  };
}

/** Fills the new folder `dir` and starts the mock model, which the caller must stop. */
export async function setStage(programs: Programs, workload: Workload, dir: string): Promise<Stage> {
  const home = join(dir, "home");
  mkdirSync(home, { recursive: true });
  const env = cleanEnvironment(home);

  const workspace = join(dir, "workspace");
  execFileSync("git", ["init", "--quiet", workspace], { env, stdio: "pipe" });

  const tasks = tasksOf(workload);
  const tasksFile = join(dir, "tasks.jsonl");
  writeJsonLines(tasksFile, tasks);

  const tls = workload.https ? makeCertificates(dir) : undefined;
  if (tls) env.SSL_CERT_FILE = tls.trustBundle;

  const model = await startMockModel(programs.drover, workload.deltas, tls);
  return { programs, workload, dir, workspace, tasks, tasksFile, env, model };
}
