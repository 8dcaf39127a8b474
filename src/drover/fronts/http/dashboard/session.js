/** @import { Session } from "./types.js" */
import { follow, newId, request, sessionPath } from "./api.js";
import { attempt, find, part, setText } from "./dom.js";
import { Transcript } from "./transcript.js";

/** Of a long session, so many of the last events are shown at first. */
const firstEvents = 2000;

/** The session that is shown, with its prompt box. With none, a prompt creates one. */
export class SessionView {
  id = "";
  #reading = new AbortController();
  #prompt = find("#prompt", HTMLTextAreaElement);
  /** @type {{ text: string, session: string, turn: string } | undefined} Kept so that sending it again is a repeat. */
  #unsent;

  /** @param {(id: string) => Promise<unknown>} select */
  constructor(select) {
    const form = find("#compose", HTMLFormElement);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      void attempt(() => this.#send(select));
    });
    this.#prompt.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    });
    part("#cancel").addEventListener("click", () => void attempt(() => request("POST", `${sessionPath(this.id)}/stop`)));
    part("#earlier").addEventListener("click", () => void attempt(() => this.show(this.id, Infinity)));
  }

  /** @param {string} id @param {number} [most] */
  async show(id, most = firstEvents) {
    this.#reading.abort();
    const { signal } = (this.#reading = new AbortController());
    this.id = id;
    this.#unsent = undefined;
    const transcript = new Transcript(id);
    setText(part("#session-name"), id || "New session");
    part("#earlier").hidden = true;
    const session = await this.refresh();
    if (!session || signal.aborted) return;
    const after = Math.max(0, session.last_seq - most);
    part("#earlier").hidden = after === 0;
    void attempt(() =>
      follow(id, after, signal, (events) => {
        if (!signal.aborted) transcript.add(events);
      }),
    );
  }

  async refresh() {
    const { id } = this;
    const session = id ? /** @type {Session} */ (await request("GET", sessionPath(id))) : undefined;
    if (id !== this.id) return undefined;
    const { model, sandbox, cwd } = session?.settings ?? {};
    setText(part("#session-facts"), [session?.state, model, sandbox, cwd].filter(Boolean).join(" · "));
    find("#cancel", HTMLButtonElement).disabled = !["running", "queued", "waiting", "unfinished"].includes(session?.state ?? "");
    return session;
  }

  /** @param {(id: string) => Promise<unknown>} select */
  async #send(select) {
    const text = this.#prompt.value;
    if (this.#unsent?.text !== text) this.#unsent = { text, session: this.id || `s-${newId()}`, turn: newId() };
    const { session, turn } = this.#unsent;
    if (!this.id) await request("PUT", sessionPath(session));
    await request("PUT", `${sessionPath(session)}/turns/${turn}`, { prompt: text });
    this.#unsent = undefined;
    if (this.#prompt.value === text) this.#prompt.value = "";
    if (!this.id) await select(session);
  }
}
