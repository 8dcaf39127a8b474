// The JSON Lines files of `drover batch`. The peers' drivers read and write the same ones.
import { readFileSync, writeFileSync } from "node:fs";

/** One session, with a prompt per turn. */
export interface Task {
  id: string;
  prompts: string[];
}

export interface TaskResult {
  id: string;
  status: string;
  /** One per turn. */
  answers?: string[];
}

export function readJsonLines<Line>(path: string): Line[] {
  return readFileSync(path, "utf8")
    .split("\n")
    .filter((line) => line !== "")
    .map((line) => JSON.parse(line) as Line);
}

export function writeJsonLines(path: string, lines: readonly object[]): void {
  writeFileSync(path, lines.map((line) => `${JSON.stringify(line)}\n`).join(""));
}
