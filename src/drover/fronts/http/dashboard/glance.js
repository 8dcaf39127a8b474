/** @import { Fleet } from "./types.js" */
import { button, count, find, make, part, setState, setText, sync } from "./dom.js";

/** Draws stacked bars. @param {string} selector @param {number[][]} layers */
function drawChart(selector, layers) {
  const chart = find(selector, SVGSVGElement);
  const tops = (layers[0] ?? []).map(() => 0);
  const outlines = layers.map((values) =>
    values.map((value, x) => `M${x} ${-(tops[x] = (tops[x] ?? 0) + value)}h.75v${value}h-.75z`).join(""),
  );
  const highest = Math.max(1, ...tops);
  chart.setAttribute("viewBox", `0 ${-highest} ${tops.length} ${highest}`);
  chart.setAttribute("preserveAspectRatio", "none");
  chart.replaceChildren(
    ...outlines.map((outline, layer) => {
      const bars = document.createElementNS("http://www.w3.org/2000/svg", "path");
      bars.setAttribute("d", outline);
      bars.setAttribute("class", `bars-${layer}`);
      return bars;
    }),
  );
}

/** @param {Fleet} fleet @param {string} chosen The state that the list is limited to. @param {(state: string) => unknown} choose */
export function showFleet(fleet, chosen, choose) {
  sync(
    part("#tiles"),
    Object.entries(fleet.sessions),
    ([state]) => state,
    ([state]) => {
      const tile = button("", "card tile", () => choose(state));
      tile.dataset.state = state;
      tile.append(setState(make("span", "state"), state), make("strong", ""));
      return tile;
    },
    (tile, [state, sessions]) => {
      setText(part("strong", tile), count.format(state === "queued" ? fleet.queued_turns : sessions));
      tile.ariaPressed = String(state === chosen);
    },
  );

  const turns = fleet.intervals.map((interval) => interval.turns);
  const input = fleet.intervals.map((interval) => interval.input_tokens);
  const output = fleet.intervals.map((interval) => interval.output_tokens);
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  /** @param {number[]} values */
  const lastMinute = (values) => compact.format(values.slice(-60 / fleet.interval_seconds).reduce((sum, value) => sum + value, 0));
  setText(part("#turns-rate"), lastMinute(turns));
  setText(part("#tokens-rate"), `${lastMinute(input)} in · ${lastMinute(output)} out`);
  drawChart("#turns-chart", [turns]);
  drawChart("#tokens-chart", [input, output]);
}
