/** @import { TreeNode } from "./types.js" */
import { request, sessionPath } from "./api.js";
import { count, make, part, setState, setText, sync } from "./dom.js";

/** @param {HTMLElement} list @param {TreeNode[]} nodes */
function showNodes(list, nodes) {
  sync(
    list,
    nodes,
    ({ name }) => name,
    ({ name }) => make("li", "", make("div", "row", make("span", "name", name), make("span", "warning"), make("span", "state")), make("ul", "")),
    (item, { state, restarts, children, more }) => {
      setText(part(".warning", item), restarts === 0 ? "" : `${count.format(restarts)} restart${restarts === 1 ? "" : "s"}`);
      setState(part(".state", item), state);
      part(".state", item).hidden = !state;
      const rest = { name: `and ${count.format(more)} more`, state: "", restarts: 0, children: [], more: 0 };
      showNodes(part("ul", item), more > 0 ? [...children, rest] : children);
    },
  );
}

/** The session `selected` shows its children too, if it is open. @param {string} selected */
export async function refreshTree(selected) {
  const engine = /** @type {TreeNode} */ (await request("GET", "tree?limit=4"));
  const sessions = engine.children.find(({ name }) => name === "sessions");
  const own = selected && /** @type {TreeNode | null} */ (await request("GET", `${sessionPath(selected)}/tree`).catch(() => null));
  if (sessions && own) {
    const others = sessions.children.filter(({ name }) => name !== selected);
    sessions.more -= others.length + 1 - sessions.children.length;
    sessions.children = [own, ...others];
  }
  showNodes(part("#tree"), [engine]);
}
