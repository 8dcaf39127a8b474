/** @import { Worker } from "./types.js" */
import { request } from "./api.js";
import { count, make, part, setState, setText, sync } from "./dom.js";

/** One machine has none, and does without the card. */
export async function refreshWorkers() {
  const { workers } = /** @type {{ workers: Worker[] }} */ (await request("GET", "workers"));
  if (workers.length > 0) part("#workers-card").hidden = false;
  sync(
    part("#workers"),
    workers,
    ({ name }) => name,
    ({ host }) => make("li", "", make("div", "row", make("strong", "name", host), make("span", "state")), make("p", "quiet")),
    (item, { name, busy, concurrency, sessions, draining }) => {
      setState(part(".state", item), draining ? "paused" : "alive", draining ? "draining" : "alive");
      setText(part("p", item), `${count.format(busy)} of ${count.format(concurrency)} places · ${count.format(sessions)} open · ${name}`);
    },
  );
}
