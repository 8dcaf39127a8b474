// The part of `drover batch` that the peers lack: its arguments, a cap on concurrency and a results file.
import { parseArgs } from "node:util";
import { readJsonLines, writeJsonLines, type Task, type TaskResult } from "../batch-files.js";
import { required } from "../options.js";

export interface Batch {
  tasks: Task[];
  concurrency: number;
  out: string;
  cwd: string;
  codex: string;
}

/** Runs one turn of a session, consuming its stream, and gives the answer. */
export type Ask = (prompt: string) => Promise<string>;

export function batchFromArguments(): Batch {
  const text = { type: "string" } as const;
  const { values, positionals } = parseArgs({
    options: { concurrency: text, out: text, cwd: text, codex: text },
    allowPositionals: true,
  });
  return {
    tasks: positionals.flatMap((path) => readJsonLines<Task>(path)),
    concurrency: Number(required("concurrency", values.concurrency)),
    out: required("out", values.out),
    cwd: required("cwd", values.cwd),
    codex: required("codex", values.codex),
  };
}

/** Runs each task in a session of its own. Rejects at the first failure. */
export async function runBatch(batch: Batch, openSession: (task: Task) => Ask | Promise<Ask>): Promise<void> {
  const queue = batch.tasks.values();
  const results: TaskResult[] = [];
  const drainQueue = async (): Promise<void> => {
    for (const task of queue) {
      const ask = await openSession(task);
      const answers: string[] = [];
      for (const prompt of task.prompts) answers.push(await ask(prompt));
      results.push({ id: task.id, status: "completed", answers });
    }
  };
  await Promise.all(Array.from({ length: batch.concurrency }, drainQueue));
  writeJsonLines(batch.out, results);
}
