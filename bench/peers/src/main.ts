import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { compare, type Comparison } from "./compare.js";
import { codexAcp, drover, droverAcp, peers } from "./contenders.js";
import { parseOptions, type Options } from "./options.js";
import { hardware, versions } from "./provenance.js";
import { setStage } from "./stage.js";
import { formatComparison } from "./table.js";

/** Removes its work folder on success only, so that a failure can be examined. */
async function benchmark(options: Options, interrupt: AbortSignal): Promise<void> {
  const { programs, workDir, workloads, runs, jsonFile } = options;
  const contenders = options.acpOnly ? [droverAcp, codexAcp] : [drover, droverAcp, ...peers];
  mkdirSync(workDir, { recursive: true });
  const dir = mkdtempSync(join(workDir, "compare-"));
  console.error(`working in ${dir}`);

  const comparisons: Comparison[] = [];
  for (const workload of workloads) {
    const stage = await setStage(programs, workload, join(dir, workload.name));
    const comparison = await compare(stage, contenders, runs, interrupt).finally(() => {
      stage.model.stop();
    });
    console.log(formatComparison(comparison));
    comparisons.push(comparison);
  }

  if (jsonFile !== undefined) {
    const report = { date: new Date(), versions: versions(programs), hardware: hardware(), comparisons };
    writeFileSync(jsonFile, `${JSON.stringify(report, null, 2)}\n`);
  }
  rmSync(dir, { recursive: true });
}

function explain(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  return error.cause === undefined ? error.message : `${error.message}: ${explain(error.cause)}`;
}

async function main(): Promise<number> {
  let options: Options;
  try {
    options = parseOptions();
  } catch (error) {
    console.error(`bench/compare: ${explain(error)} (see --help)`);
    return 2;
  }

  const interrupt = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
    process.once(signal, () => {
      interrupt.abort(new Error("interrupted"));
    });
  }
  try {
    await benchmark(options, interrupt.signal);
    return 0;
  } catch (error) {
    console.error(`bench/compare: ${explain(error)}`);
    return interrupt.signal.aborted ? 130 : 1;
  }
}

process.exitCode = await main();
