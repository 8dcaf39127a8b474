import { isDeepStrictEqual } from "node:util";
import type { Task, TaskResult } from "./batch-files.js";

export interface Script {
  deltas: number;
  /** What the contender itself puts before a session's first prompt; the mock model echoes it. */
  firstPromptPrefix: string;
}

/** The mock model numbers an answer by the history it is sent, so a match proves that the conversation was kept. */
function expectedAnswers(task: Task, { deltas, firstPromptPrefix }: Script): string[] {
  const padding = " tok".repeat(deltas - 1);
  return task.prompts.map(
    (prompt, turn) => `Scripted answer ${turn + 1} to: ${turn === 0 ? firstPromptPrefix : ""}${prompt}${padding}`,
  );
}

/** Throws unless each task has exactly one result, completed, with the scripted answer to every turn. */
export function verify(tasks: readonly Task[], results: readonly TaskResult[], script: Script): void {
  if (results.length !== tasks.length) {
    throw new Error(`expected ${tasks.length} results, got ${results.length}`);
  }
  const resultsById = new Map(results.map((result) => [result.id, result]));
  for (const task of tasks) {
    const result = resultsById.get(task.id);
    const expected = expectedAnswers(task, script);
    if (result?.status !== "completed" || !isDeepStrictEqual(result.answers, expected)) {
      throw new Error(`task ${task.id}: expected answers ${JSON.stringify(expected)}, got ${JSON.stringify(result)}`);
    }
  }
}
