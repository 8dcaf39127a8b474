// What a reader needs to repeat a result.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import os from "node:os";
import type { Programs } from "./options.js";

export function versions({ drover, codex }: Programs): Record<string, string> {
  const versionOf = (program: string): string =>
    execFileSync(program, ["--version"], { encoding: "utf8", stdio: "pipe" }).trim();
  const manifest = readFileSync(new URL("../../../package.json", import.meta.url), "utf8");
  const { dependencies: pinned } = JSON.parse(manifest) as { dependencies: Record<string, string> };
  return { drover: versionOf(drover), codex: versionOf(codex), node: process.version, ...pinned };
}

export function hardware(): object {
  return {
    cpu: os.cpus()[0]?.model,
    cores: os.availableParallelism(),
    memory_mib: Math.round(os.totalmem() / 2 ** 20),
    system: `${os.type()} ${os.release()} ${os.machine()}`,
  };
}
