import type { Comparison, Series } from "./compare.js";
import { codexAcp, drover, droverAcp } from "./contenders.js";
import type { Measurement } from "./measure.js";

interface Column {
  title: string;
  figure: (run: Measurement) => number;
  digits: number;
}

const cpu: Column = { title: "CPU s", figure: (run) => run.cpu_s, digits: 2 };
const wall: Column = { title: "Wall s", figure: (run) => run.wall_s, digits: 2 };
const memory: Column = { title: "Peak PSS MiB", figure: (run) => run.peak_pss_mib, digits: 0 };
/** The ACP client is the root of the tree. */
const agentMemory: Column = {
  title: "Peak PSS MiB, less the client's",
  figure: (run) => run.peak_pss_mib - run.root_peak_pss_mib,
  digits: 0,
};

function median({ runs }: Series, figure: Column["figure"]): number {
  const sorted = runs.map(figure).sort((a, b) => a - b);
  const middle = sorted.slice(Math.floor((sorted.length - 1) / 2), Math.floor(sorted.length / 2) + 1);
  return middle.reduce((sum, value) => sum + value) / middle.length;
}

const count = (amount: number, noun: string): string => `${amount} ${noun}${amount === 1 ? "" : "s"}`;

const row = (cells: string[]): string => `| ${cells.join(" | ")} |`;

/** Each contender's medians, and their ratios to the baseline's. */
function table(columns: Column[], baseline: Series, others: Series[]): string[] {
  const titles = columns.flatMap(({ title }) => [title, "x Drover"]);
  const cells = (series: Series): string[] =>
    columns.flatMap(({ figure, digits }) => {
      const value = median(series, figure);
      return [value.toFixed(digits), (value / median(baseline, figure)).toFixed(2)];
    });
  return [
    row(["Contender", ...titles]),
    row(["---", ...titles.map(() => "---:")]),
    ...[baseline, ...others].map((series) => row([series.name, ...cells(series)])),
    "",
  ];
}

function batchSection(all: Series[]): string[] {
  const own = all.find(({ name }) => name === drover.name);
  if (!own) return [];
  const peers = all.filter(({ name }) => name !== drover.name && name !== droverAcp.name);
  const ownCpu = median(own, (run) => run.root_cpu_s);
  return [
    ...table([cpu, wall, memory], own, peers),
    `Drover's own process: ${ownCpu.toFixed(2)} CPU s (${((100 * ownCpu) / median(own, cpu.figure)).toFixed(1)}% ` +
      `of its tree) and ${median(own, (run) => run.root_peak_pss_mib).toFixed(0)} MiB.`,
    "",
  ];
}

function acpSection(all: Series[]): string[] {
  const own = all.find(({ name }) => name === droverAcp.name);
  const peers = all.filter(({ name }) => name === codexAcp.name);
  return own ? ["Under the same ACP client:", "", ...table([cpu, wall, agentMemory], own, peers)] : [];
}

/** A Markdown section for one workload. */
export function formatComparison({ workload, series }: Comparison): string {
  const { name, sessions, turns, deltas, concurrency, https } = workload;
  return [
    `### ${name}`,
    "",
    `${count(sessions, "session")} x ${count(turns, "turn")} of ${deltas} deltas, ` +
      `${Math.min(concurrency, sessions)} at once, over ${https ? "HTTPS" : "HTTP"}. ` +
      `Whole process tree, median of ${count(series[0]?.runs.length ?? 0, "run")}.`,
    "",
    ...batchSection(series),
    ...acpSection(series),
  ].join("\n");
}
