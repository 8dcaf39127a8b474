/** @import { Approval } from "./types.js" */
import { request, sessionPath } from "./api.js";
import { showCall } from "./calls.js";
import { button, make, part, setText, sync } from "./dom.js";

/** @param {Approval} approval @param {(id: string) => unknown} select */
function card(approval, select) {
  const item = make("li", "");
  /** @param {string} decision */
  const decide = async (decision) => {
    await request("PUT", `${sessionPath(approval.session)}/approvals/${encodeURIComponent(approval.id)}`, { decision });
    // Not to the next one's button, which a second key press would then allow unseen.
    part("#inbox").focus();
    item.classList.add("abandoned");
  };
  const isForm = approval.kind === "question" || approval.kind === "elicitation";
  const actions = make("div", "row", button(approval.session, "link name", () => select(approval.session)));
  actions.append(button("Deny", "", () => decide("deny")), ...(isForm ? [] : [button("Allow", "primary", () => decide("allow"))]));
  item.append(actions, showCall(approval));
  if (approval.kind === "command") item.append(make("p", "note", `in ${approval.input?.cwd ?? ""}`));
  if (approval.escalation) item.append(make("p", "warning", "This would run outside the sandbox."));
  if (approval.reason) item.append(make("p", "note", `The model’s reason: ${approval.reason}`));
  return item;
}

/** @param {(id: string) => unknown} select */
export async function refreshInbox(select) {
  const page = /** @type {{ approvals: (Approval & { time: string })[], next: string | null }} */ (await request("GET", "approvals?limit=50"));
  // New ones go below, so that no button moves away from under the pointer.
  page.approvals.sort((first, second) => first.time.localeCompare(second.time));
  setText(part("#inbox-count"), page.approvals.length > 0 ? `${page.approvals.length}${page.next ? "+" : ""}` : "");
  sync(part("#inbox"), page.approvals, ({ id }) => id, (approval) => card(approval, select));
}
