/** @import { Fleet } from "./types.js" */
import { Problem, request } from "./api.js";
import { attempt, find, part, setState } from "./dom.js";
import { refreshEndpoints } from "./endpoints.js";
import { showFleet } from "./glance.js";
import { refreshInbox } from "./inbox.js";
import { SessionList } from "./list.js";
import { SessionView } from "./session.js";
import { refreshTree } from "./tree.js";
import { refreshWorkers } from "./workers.js";

const refreshMs = 1000;
const fragment = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
const list = new SessionList(select);
const view = new SessionView(select);

/** @param {string} id */
async function select(id) {
  list.selected = id;
  history.replaceState(null, "", id ? `#session=${id}` : location.pathname);
  await Promise.all([view.show(id), list.refresh(), refreshTree(id)]);
}

async function refresh() {
  showFleet(/** @type {Fleet} */ (await request("GET", "fleet")), list.state, (state) => {
    list.toggle(state);
    return refresh();
  });
  await Promise.all([list.refresh(), refreshInbox(select), refreshEndpoints(), refreshWorkers(), refreshTree(view.id), view.refresh().catch(() => null)]);
}

/** @param {boolean} signedIn */
function showPage(signedIn) {
  part("main").hidden = !signedIn;
  part("#sign-in").hidden = signedIn;
  if (!signedIn) part("#token").focus();
}

async function keepFresh() {
  if (!part("main").hidden && !document.hidden) {
    try {
      await refresh();
      setState(part("#connection"), "alive", "live").className = "state";
    } catch (error) {
      setState(part("#connection"), "down", "no answer");
      if (error instanceof Problem && error.status === 401) showPage(false);
    }
  }
  setTimeout(() => void keepFresh(), refreshMs);
}

/** @param {string} token */
async function signIn(token) {
  sessionStorage.setItem("token", token);
  await refresh();
  showPage(true);
  await select(fragment.get("session") ?? "");
}

part("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  void attempt(() => signIn(find("#token", HTMLInputElement).value.trim()));
});
part("#new-session").addEventListener("click", () => {
  part("#prompt").focus();
  void attempt(() => select(""));
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement) return;
  event.preventDefault();
  part("#filter").focus();
});

// A token in the address must not stay in the browser's history.
if (fragment.has("token")) history.replaceState(null, "", location.pathname);
const known = fragment.get("token") ?? sessionStorage.getItem("token");
if (known) await attempt(() => signIn(known));
showPage(!part("main").hidden);
await keepFresh();
