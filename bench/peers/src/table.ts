import type { Comparison, Series } from "./compare.js";
import type { Measurement } from "./measure.js";

const columns = [
  { title: "CPU s", figure: "cpu_s", digits: 2 },
  { title: "Wall s", figure: "wall_s", digits: 2 },
  { title: "Peak PSS MiB", figure: "peak_pss_mib", digits: 0 },
] as const;

function median({ runs }: Series, figure: keyof Measurement): number {
  const sorted = runs.map((run) => run[figure]).sort((a, b) => a - b);
  const middle = sorted.slice(Math.floor((sorted.length - 1) / 2), Math.floor(sorted.length / 2) + 1);
  return middle.reduce((sum, value) => sum + value) / middle.length;
}

const count = (amount: number, noun: string): string => `${amount} ${noun}${amount === 1 ? "" : "s"}`;

const row = (cells: string[]): string => `| ${cells.join(" | ")} |`;

function contenderRow(series: Series, baseline: Series): string {
  const cells = columns.flatMap(({ figure, digits }) => {
    const value = median(series, figure);
    return [value.toFixed(digits), (value / median(baseline, figure)).toFixed(1)];
  });
  return row([series.name, ...cells]);
}

/** A Markdown section with each contender's medians and their ratios to Drover's. */
export function formatComparison({ workload, drover, peers }: Comparison): string {
  const { name, sessions, turns, deltas, concurrency, https } = workload;
  const titles = columns.flatMap(({ title }) => [title, "x Drover"]);
  const ownCpu = median(drover, "root_cpu_s");
  return [
    `### ${name}`,
    "",
    `${count(sessions, "session")} x ${count(turns, "turn")} of ${deltas} deltas, ` +
      `${Math.min(concurrency, sessions)} at once, over ${https ? "HTTPS" : "HTTP"}. ` +
      `Whole process tree, median of ${count(drover.runs.length, "run")}.`,
    "",
    row(["Contender", ...titles]),
    row(["---", ...titles.map(() => "---:")]),
    ...[drover, ...peers].map((series) => contenderRow(series, drover)),
    "",
    `Drover's own process: ${ownCpu.toFixed(2)} CPU s (${((100 * ownCpu) / median(drover, "cpu_s")).toFixed(1)}% ` +
      `of its tree) and ${median(drover, "root_peak_pss_mib").toFixed(0)} MiB.`,
    "",
  ].join("\n");
}
