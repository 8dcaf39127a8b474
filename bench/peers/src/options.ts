import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { workloads, type Workload } from "./workloads.js";

/** Absolute paths of the programs under test. */
export interface Programs {
  codex: string;
  drover: string;
  measure: string;
}

export interface Options {
  programs: Programs;
  workDir: string;
  workloads: Workload[];
  runs: number;
  acpOnly: boolean;
  jsonFile: string | undefined;
}

export function required(flag: string, value: string | undefined): string {
  if (!value) throw new Error(`--${flag} is required`);
  return value;
}

function positiveInteger(flag: string, text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new Error(`--${flag} takes a positive integer, not "${text}"`);
  return Number(text);
}

function workloadNamed(name: string): Workload {
  const workload = workloads.find((known) => known.name === name);
  if (!workload) {
    throw new Error(`unknown workload "${name}"; choose from ${workloads.map((known) => known.name).join(", ")}`);
  }
  return workload;
}

/** Throws on bad usage. `bench/compare` documents the flags, and itself supplies the first three. */
export function parseOptions(): Options {
  const { values } = parseArgs({
    options: {
      codex: { type: "string" },
      "bin-dir": { type: "string" },
      "work-dir": { type: "string" },
      runs: { type: "string", default: "5" },
      workload: { type: "string", multiple: true },
      sessions: { type: "string" },
      json: { type: "string" },
      acp: { type: "boolean", default: false },
    },
  });
  const binDir = required("bin-dir", values["bin-dir"]);
  const chosen = values.workload ? [...new Set(values.workload)].map(workloadNamed) : workloads;
  const override = values.sessions === undefined ? {} : { sessions: positiveInteger("sessions", values.sessions) };
  return {
    programs: {
      codex: resolve(required("codex", values.codex)),
      drover: resolve(binDir, "drover"),
      measure: resolve(binDir, "drover-measure"),
    },
    workDir: resolve(required("work-dir", values["work-dir"])),
    workloads: chosen.map((workload) => ({ ...workload, ...override })),
    runs: positiveInteger("runs", values.runs),
    acpOnly: values.acp,
    jsonFile: values.json,
  };
}
