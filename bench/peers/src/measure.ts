import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { readJsonLines, type TaskResult } from "./batch-files.js";
import type { Launch } from "./contenders.js";
import type { Environment, Stage } from "./stage.js";
import { verify } from "./verify.js";
import type { Workload } from "./workloads.js";

/** The output of `drover-measure`: `root_` figures are of the command's own process, the rest of its whole tree. */
export interface Measurement {
  wall_s: number;
  cpu_s: number;
  root_cpu_s: number;
  peak_pss_mib: number;
  root_peak_pss_mib: number;
}

/** Ends a run that hangs; far beyond what the slowest contender needs. */
const deadlineMs = ({ sessions, turns }: Workload): number => 120_000 + 2_000 * sessions * turns;

/** Throws unless the measuring tool exits with 0. An interrupt or the deadline kills its whole process group. */
async function runTool(stage: Stage, args: string[], env: Environment, interrupt: AbortSignal): Promise<void> {
  interrupt.throwIfAborted();
  const logFile = join(stage.dir, "output.log");
  const log = openSync(logFile, "w");
  const tool = spawn(stage.programs.measure, args, {
    cwd: stage.workspace,
    env,
    stdio: ["ignore", log, log],
    detached: true,
  });
  closeSync(log);

  const kill = (): void => {
    if (tool.pid) process.kill(-tool.pid, "SIGKILL");
  };
  const deadline = AbortSignal.timeout(deadlineMs(stage.workload));
  const triggers = [interrupt, deadline];
  for (const trigger of triggers) trigger.addEventListener("abort", kill);
  try {
    await once(tool, "exit");
  } finally {
    for (const trigger of triggers) trigger.removeEventListener("abort", kill);
  }

  interrupt.throwIfAborted();
  if (tool.exitCode === 0) return;
  const outcome = deadline.aborted ? "timed out" : `exited with ${String(tool.exitCode ?? tool.signalCode)}`;
  throw new Error(`${outcome}; its output ends:\n${readFileSync(logFile, "utf8").slice(-4000)}`);
}

/** Runs the stage's tasks once. Throws unless every answer is right. */
export async function measure(stage: Stage, launch: Launch, interrupt: AbortSignal): Promise<Measurement> {
  const { programs, workload } = stage;
  const { command, env, firstPromptPrefix = "" } = launch;
  const measurementFile = join(stage.dir, "measurement.json");
  const resultsFile = join(stage.dir, "results.jsonl");
  // `drover batch` skips the tasks that its results file already holds.
  rmSync(resultsFile, { force: true });

  const args = [
    [measurementFile, ...command, stage.tasksFile],
    ["--concurrency", String(workload.concurrency), "--out", resultsFile],
    ["--cwd", stage.workspace, "--codex", programs.codex],
  ];
  await runTool(stage, args.flat(), env, interrupt);

  verify(stage.tasks, readJsonLines<TaskResult>(resultsFile), { deltas: workload.deltas, firstPromptPrefix });
  return JSON.parse(readFileSync(measurementFile, "utf8")) as Measurement;
}
