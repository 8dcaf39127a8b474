/** @import { Call, Change } from "./types.js" */
import { make } from "./dom.js";

/** Shows the characters that could hide or reorder a part of what is to run. @param {string} text */
const plain = (text) => text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (mark) => `\\u{${(mark.codePointAt(0) ?? 0).toString(16)}}`);

/** A file that is added or deleted comes whole, with no signs. @param {Change} change */
function showChange({ path, diff, kind }) {
  const sign = { add: "+", delete: "-" }[kind.type] ?? "";
  const lines = make("pre", "");
  for (const line of plain(diff).trimEnd().split("\n")) {
    const signed = sign + line;
    lines.append(make("span", signed.startsWith("+") ? "added" : signed.startsWith("-") ? "removed" : "output", signed));
  }
  return [make("pre", "", plain(`${kind.type} ${path}${kind.move_path ? ` → ${kind.move_path}` : ""}`)), lines];
}

/** All that a call is to do: its command, its diff, or its arguments. @param {Call} call */
export function showCall({ name, input }) {
  if (name === "apply_patch" && input?.changes) return make("div", "call", ...input.changes.flatMap(showChange));
  const text = name === "shell" && input?.command ? `$ ${input.command}` : `${name} ${JSON.stringify(input, null, 2)}`;
  return make("div", "call", make("pre", "", plain(text)));
}
