/** @import { Endpoint } from "./types.js" */
import { request } from "./api.js";
import { count, make, part, setState, setText, sync } from "./dom.js";

const clock = new Intl.DateTimeFormat("en", { weekday: "short", hour: "numeric", minute: "2-digit" });

/** @param {string | null} time @param {string} lead */
const when = (time, lead) => (time ? `${lead} ${clock.format(new Date(time))}` : "");

/** @param {Endpoint} endpoint */
function facts({ running, waiting, resets, concurrency, turns_per_second: rate }) {
  const limit = concurrency ? `${concurrency} at once` : rate ? `${rate} a second` : "";
  return [when(resets, "until"), limit, `${count.format(running)} running`, `${count.format(waiting)} waiting`].filter(Boolean).join(" · ");
}

/** @param {HTMLElement} list @param {Endpoint["quota"]} quota */
function showQuota(list, quota) {
  sync(
    list,
    quota,
    ({ name }) => name,
    () => make("label", "row quiet", Object.assign(make("meter", ""), { max: 100, high: 90 }), make("span", "")),
    (row, { name, used_percent: used, minutes, resets }) => {
      part("meter", row).setAttribute("value", String(used));
      const span = !minutes ? name : minutes > 2880 ? `${count.format(minutes / 1440)} days` : `${count.format(minutes / 60)} h`;
      setText(part("span", row), `${used}% of ${span}${when(resets, ", resets")}`);
    },
  );
}

export async function refreshEndpoints() {
  const { endpoints } = /** @type {{ endpoints: Endpoint[] }} */ (await request("GET", "endpoints"));
  sync(
    part("#endpoints"),
    endpoints,
    ({ name }) => name,
    ({ name }) => make("li", "", make("div", "row", make("strong", "name", name), make("span", "state")), make("p", "quiet"), make("p", "warning"), make("div", "quota")),
    (item, endpoint) => {
      setState(part(".state", item), endpoint.state);
      setText(part("p.quiet", item), facts(endpoint));
      setText(part(".warning", item), endpoint.reason?.message ?? "");
      showQuota(part(".quota", item), endpoint.quota);
    },
  );
}
