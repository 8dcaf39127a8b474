/** @import { Event } from "./types.js" */

/** The server's refusal. */
export class Problem extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {string} id */
export const sessionPath = (id) => `sessions/${encodeURIComponent(id)}`;

export const newId = () => [...crypto.getRandomValues(new Uint32Array(2))].map((part) => part.toString(16)).join("");

/** @param {Response} response @returns {Promise<unknown>} */
const bodyOf = (response) => response.json();

/** @param {string} text @returns {unknown} */
const parse = (text) => JSON.parse(text);

/** @param {string} path @param {RequestInit} options */
async function send(path, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}` };
  const response = await fetch(`v1/${path}`, { ...options, headers });
  if (response.ok) return response;
  throw new Problem(response.status, /** @type {{ detail: string }} */ (await bodyOf(response)).detail);
}

/** @param {string} method @param {string} path Below `v1/`. @param {object} [body] */
export const request = async (method, path, body) => bodyOf(await send(path, { method, body: JSON.stringify(body) }));

/**
 * Gives a session's events behind `after`, across lost connections, until `signal` or a refusal ends it.
 * @param {string} session @param {number} after @param {AbortSignal} signal @param {(events: Event[]) => void} onEvents
 */
export async function follow(session, after, signal, onEvents) {
  while (!signal.aborted) {
    try {
      const { body } = await send(`${sessionPath(session)}/events?after=${after}`, { signal });
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", read; (read = await reader?.read()) && !read.done; ) {
        const end = read.value.lastIndexOf("\n") + 1;
        const lines = end === 0 ? [] : (rest + read.value.slice(0, end)).split("\n");
        rest = (end === 0 ? rest : "") + read.value.slice(end);
        const events = lines.filter((line) => line.startsWith("data: ")).map((line) => /** @type {Event} */ (parse(line.slice(6))));
        after = events.at(-1)?.seq ?? after;
        onEvents(events);
      }
    } catch (error) {
      if (error instanceof Problem && error.status < 429) throw error;
    }
    await new Promise((wake) => setTimeout(wake, 1000));
  }
}
