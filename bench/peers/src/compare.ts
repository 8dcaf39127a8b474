import { mkdirSync } from "node:fs";
import { join } from "node:path";
import type { Contender, Launch } from "./contenders.js";
import { measure, type Measurement } from "./measure.js";
import type { Stage } from "./stage.js";
import type { Workload } from "./workloads.js";

export interface Series {
  name: string;
  runs: Measurement[];
}

export interface Comparison {
  workload: Workload;
  series: Series[];
}

interface Entrant {
  launch: Launch;
  series: Series;
}

/** Warms every contender up, then measures them in turn, so that drift in the machine's speed reaches all alike. */
export async function compare(
  stage: Stage,
  contenders: readonly Contender[],
  runs: number,
  interrupt: AbortSignal,
): Promise<Comparison> {
  const runOnce = async ({ launch, series }: Entrant, round: string): Promise<Measurement> => {
    const label = `${stage.workload.name}, ${round}, ${series.name}`;
    const measurement = await measure(stage, launch, interrupt).catch((cause: unknown) => {
      throw new Error(label, { cause });
    });
    console.error(`${label}: ${measurement.cpu_s.toFixed(2)} CPU s`);
    return measurement;
  };

  const entrants: Entrant[] = [];
  for (const contender of contenders) {
    const stateDir = join(stage.dir, "state", contender.name);
    mkdirSync(stateDir, { recursive: true });
    const entrant = { launch: await contender.prepare(stage, stateDir), series: { name: contender.name, runs: [] } };
    await runOnce(entrant, "warm-up");
    entrants.push(entrant);
  }

  for (let run = 1; run <= runs; run++) {
    for (const entrant of entrants) entrant.series.runs.push(await runOnce(entrant, `run ${run} of ${runs}`));
  }
  return { workload: stage.workload, series: entrants.map(({ series }) => series) };
}
