/** @import { Session } from "./types.js" */
import { request } from "./api.js";
import { attempt, button, find, make, part, setState, setText, sync } from "./dom.js";

/** One page of sessions at a time, so that their number costs nothing. */
export class SessionList {
  state = "";
  selected = "";
  #filter = find("#filter", HTMLInputElement);
  /** @type {string[]} The cursor of each page so far but the first. */
  #cursors = [];
  #next = "";
  #select;

  /** @param {(id: string) => unknown} select */
  constructor(select) {
    this.#select = select;
    /** @param {string} selector @param {string} type @param {() => unknown} change */
    const refreshOn = (selector, type, change) => {
      part(selector).addEventListener(type, () => {
        change();
        void attempt(() => this.refresh());
      });
    };
    refreshOn("#filter", "input", () => (this.#cursors = []));
    refreshOn("#next", "click", () => this.#next !== this.#cursors.at(-1) && this.#cursors.push(this.#next));
    refreshOn("#previous", "click", () => this.#cursors.pop());
    part("nav").addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step) return;
      const stops = [this.#filter, ...part("#sessions").querySelectorAll("button")];
      stops[stops.findIndex((stop) => stop === event.target) + step]?.focus();
      event.preventDefault();
    });
  }

  /** Limits the list to one state, or lifts that limit. @param {string} state */
  toggle(state) {
    this.state = this.state === state ? "" : state;
    this.#cursors = [];
  }

  async refresh() {
    const query = this.#query();
    const page = /** @type {{ sessions: Session[], next: string | null }} */ (await request("GET", `sessions?${query}`));
    if (query !== this.#query()) return;
    this.#next = page.next ?? "";
    setText(part("#list-title"), this.state ? `Sessions: ${this.state}` : "Sessions");
    setText(part("#page"), `Page ${this.#cursors.length + 1}`);
    find("#next", HTMLButtonElement).disabled = !this.#next;
    find("#previous", HTMLButtonElement).disabled = this.#cursors.length === 0;
    sync(
      part("#sessions"),
      page.sessions,
      ({ id }) => id,
      ({ id }) => {
        const row = button("", "", () => this.#select(id));
        row.append(make("span", "name", id), make("span", "state"));
        return make("li", "", row);
      },
      (item, session) => {
        const row = part("button", item);
        setState(part(".state", item), session.state);
        row.ariaCurrent = String(session.id === this.selected);
        // One stop for the Tab key; the arrows do the rest.
        row.tabIndex = session === page.sessions[0] ? 0 : -1;
      },
    );
  }

  #query() {
    return new URLSearchParams({ state: this.state, prefix: this.#filter.value.trim(), after: this.#cursors.at(-1) ?? "" }).toString();
  }
}
