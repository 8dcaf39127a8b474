import type { Task } from "./batch-files.js";

export interface Workload {
  name: string;
  sessions: number;
  turns: number;
  /** Streamed pieces per answer. */
  deltas: number;
  /** Sessions running at once. */
  concurrency: number;
  https: boolean;
}

const conversations = { sessions: 32, turns: 3, deltas: 50, concurrency: 16 };

export const workloads: readonly Workload[] = [
  { name: "conversations", ...conversations, https: false },
  { name: "conversations-https", ...conversations, https: true },
  { name: "one-shots", sessions: 96, turns: 1, deltas: 20, concurrency: 48, https: false },
];

/** Every prompt is distinct, so an answer given to the wrong session or turn fails verification. */
export function tasksOf({ sessions, turns }: Workload): Task[] {
  return Array.from({ length: sessions }, (_, session) => ({
    id: `t${session + 1}`,
    prompts: Array.from({ length: turns }, (_, turn) => `Question ${turn + 1} of session ${session + 1}`),
  }));
}
