/** @import { Event } from "./types.js" */
import { request, sessionPath } from "./api.js";
import { showCall } from "./calls.js";
import { count, make, part, setState } from "./dom.js";

/** A command's output is shown by its end. */
const maxOutput = 100_000;

/** Shows one session's events. */
export class Transcript {
  #log = part("#transcript");
  /** @type {Map<string, HTMLElement>} The texts and calls that may still grow. */
  #blocks = new Map();
  /** @type {Map<string, HTMLElement>} The prompts of the turns that have not started. */
  #queued = new Map();
  #session;

  /** @param {string} session */
  constructor(session) {
    this.#session = session;
    this.#log.replaceChildren();
  }

  /** @param {Event[]} events */
  add(events) {
    const log = this.#log;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
    for (const event of events) this.#show(event);
    if (atEnd) log.scrollTop = log.scrollHeight;
  }

  /** @param {Event} event */
  #show(event) {
    const turn = event.turn ?? "";
    switch (event.type) {
      case "turn.queued":
        this.#queued.set(turn, this.#log.appendChild(this.#prompt(turn)));
        break;
      case "turn.started":
        this.#append(this.#take(turn) ?? this.#prompt(turn));
        break;
      case "text.delta":
      case "reasoning.delta":
        this.#block(`${turn}/${event.id}`, () => make("div", event.type === "text.delta" ? "answer" : "reasoning")).append(event.text);
        break;
      case "tool.call":
        this.#blocks.delete(event.id);
        this.#block(event.id, () => showCall(event)).append(make("pre", "output result"));
        break;
      case "tool.output":
        this.#setOutput(event.id, "running", (shown) => shown + event.text);
        break;
      case "tool.result":
        this.#setOutput(event.id, event.ok ? "completed" : "failed", () => event.output);
        this.#blocks.delete(event.id);
        break;
      case "approval.requested":
        if (event.asks) this.#status("waiting", `${event.name || event.kind} needs an approval`);
        break;
      case "approval.resolved":
        if (event.by !== "policy" || event.decision === "deny") this.#note(`${event.decision === "allow" ? "Allowed" : "Denied"} by ${event.by}`);
        break;
      case "input.receipt":
        this.#note(`Input ${event.id}: ${event.status}`);
        break;
      case "notice":
        for (const id of event.abandoned ?? []) this.#blocks.get(`${turn}/${id}`)?.classList.add("abandoned");
        this.#note(`${event.kind}: ${event.message}`);
        break;
      case "turn.finished": {
        const { status, usage, error } = event;
        const unstarted = this.#take(turn);
        if (unstarted) this.#append(unstarted);
        const tokens = usage ? ` · ${count.format(usage.input_tokens)} tokens in, ${count.format(usage.output_tokens)} out` : "";
        this.#status(status, `${status}${tokens}${error ? ` · ${error.code}: ${error.message}` : ""}`);
        break;
      }
      default:
    }
  }

  /** Events carry no prompt, so it is fetched. @param {string} turn */
  #prompt(turn) {
    const bubble = make("div", "prompt", "…");
    request("GET", `${sessionPath(this.#session)}/turns/${encodeURIComponent(turn)}`).then(
      (report) => (bubble.textContent = /** @type {{ prompt: string }} */ (report).prompt || "(no text)"),
      () => (bubble.textContent = `Turn ${turn}`),
    );
    return bubble;
  }

  /** @param {string} turn */
  #take(turn) {
    const bubble = this.#queued.get(turn);
    this.#queued.delete(turn);
    return bubble;
  }

  /** Above the prompts that still wait. @param {HTMLElement} block */
  #append(block) {
    const [firstQueued] = this.#queued.values();
    return this.#log.insertBefore(block, firstQueued ?? null);
  }

  /** @param {string} key @param {() => HTMLElement} create */
  #block(key, create) {
    const block = this.#blocks.get(key) ?? this.#append(create());
    this.#blocks.set(key, block);
    return block;
  }

  /** @param {string} call @param {string} state @param {(shown: string) => string} change */
  #setOutput(call, state, change) {
    const block = this.#blocks.get(call);
    if (!block) return;
    block.dataset.state = state;
    const output = part(".result", block);
    const text = change(output.textContent);
    output.textContent = text.length > maxOutput ? `…${text.slice(-maxOutput)}` : text;
  }

  /** @param {string} text */
  #note(text) {
    this.#append(make("p", "note", text));
  }

  /** @param {string} state @param {string} text */
  #status(state, text) {
    this.#append(setState(make("p", "note state"), state, text));
  }
}
