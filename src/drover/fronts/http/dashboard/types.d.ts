// What the dashboard reads of the API's answers. `../openapi.json` has them in full.

export interface Session {
  id: string;
  state: string;
  last_seq: number;
  settings: { model?: string; sandbox?: string; cwd?: string };
}

export interface Interval {
  turns: number;
  input_tokens: number;
  output_tokens: number;
}

export interface Fleet {
  sessions: Record<string, number>;
  queued_turns: number;
  interval_seconds: number;
  intervals: Interval[];
}

export interface Endpoint {
  name: string;
  state: string;
  running: number;
  waiting: number;
  reason: { message: string } | null;
  resets: string | null;
  concurrency: number | null;
  turns_per_second: number | null;
  quota: { name: string; used_percent: number; minutes: number | null; resets: string | null }[];
}

export interface TreeNode {
  name: string;
  state: string;
  restarts: number;
  children: TreeNode[];
  more: number;
}

export interface Change {
  path: string;
  diff: string;
  kind: { type: string; move_path?: string | null };
}

export interface Call {
  id: string;
  name: string;
  input: { command?: string; cwd?: string; changes?: Change[] } | null;
}

export interface Approval extends Call {
  session: string;
  kind: string;
  reason: string;
  escalation: boolean;
}

export type Event = { seq: number; turn?: string } & (
  | { type: "turn.queued" | "turn.started" | "native" | "step.finished" | "tool.receipt" | "file.changed" }
  | { type: "text.delta" | "reasoning.delta" | "tool.output"; id: string; text: string }
  | ({ type: "tool.call" } & Call)
  | { type: "tool.result"; id: string; ok: boolean; output: string }
  | { type: "input.receipt"; id: string; status: string }
  | ({ type: "approval.requested"; asks: boolean } & Approval)
  | { type: "approval.resolved"; decision: string; by: string }
  | { type: "notice"; kind: string; message: string; abandoned?: string[] }
  | {
      type: "turn.finished";
      status: string;
      usage: { input_tokens: number; output_tokens: number } | null;
      error: { code: string; message: string } | null;
    }
);

export interface Worker {
  name: string;
  host: string;
  concurrency: number;
  busy: number;
  sessions: number;
  draining: boolean;
}
