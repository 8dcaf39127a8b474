#include <drover/codex/server_requests.hpp>
#include <drover/codex/shell.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::codex {
namespace {

constexpr std::string_view command_method = "item/commandExecution/requestApproval";
constexpr std::string_view patch_method = "item/fileChange/requestApproval";
constexpr std::string_view elicitation_method = "mcpServer/elicitation/request";
constexpr std::string_view question_method = "item/tool/requestUserInput";

Subject read_command_request(const JsonView& params, const Choices& choices) {
  auto reading = read_command(params["command"].text());
  const auto input =
      JsonWriter().add("command", params["command"].copy()).add("cwd", params["cwd"].copy()).done();
  const bool wants_more = params["reason"].exists() || params["additionalPermissions"].exists() ||
                          params["networkApprovalContext"].exists();
  // Unless Codex asks about everything, it asks only about leaving the sandbox.
  const bool escalation =
      is_confined(choices.sandbox) && (wants_more || !gates_commands(choices.given));
  Subject subject{
      {{}, "command", params["itemId"].text(), input, "shell", params["reason"].text(), escalation},
      std::move(reading.parts),
      reading.plain,
      reading.read_only};
  // With no sandbox to leave, it asks only about what it takes for dangerous.
  subject.cautious = choices.given.reviewer && !gates_commands(choices.given);
  return subject;
}

Subject read_patch_request(const JsonView& params, const JsonView& item, const Choices& choices) {
  const auto changes = item["changes"];
  const bool wants_more =
      params["reason"].exists() || params["grantRoot"].exists() || changes.items().empty();
  const bool escalation =
      is_confined(choices.sandbox) && (wants_more || !gates_commands(choices.given));
  Subject subject{{{},
                   "patch",
                   params["itemId"].text(),
                   JsonWriter().add("changes", changes.copy()).done(),
                   "apply_patch",
                   params["reason"].text(),
                   escalation}};
  for (const auto& change : changes.items()) {
    subject.parts.push_back(change["path"].text());
    if (const auto target = change["kind"]["move_path"]; target.exists())
      subject.parts.push_back(target.text());
  }
  return subject;
}

}  // namespace

void RequestReader::observe(const Message& notification) {
  const bool started = notification.method == "item/started";
  if (!started && notification.method != "item/completed") return;
  const auto item = JsonView(notification.body.text)["item"];
  if (const auto type = item["type"].text(); type != "fileChange" && type != "mcpToolCall") return;
  take(notification.agent,
       [&](const JsonView& open) { return open["id"].raw() == item["id"].raw(); });
  if (started) open_.push_back({notification.agent, item.copy()});
}

std::optional<RawJson> RequestReader::take(const std::string& agent,
                                           const std::function<bool(const JsonView&)>& fits) {
  const auto found = std::ranges::find_if(open_, [&](const Item& item) {
    return item.agent == agent && fits(JsonView(item.json.text));
  });
  if (found == open_.end()) return std::nullopt;
  auto json = std::move(found->json);
  open_.erase(found);
  return json;
}

std::optional<Subject> RequestReader::read(const Message& request, const Choices& choices) {
  const JsonView params(request.body.text);
  if (request.method == command_method) return read_command_request(params, choices);
  if (request.method == patch_method) {
    const auto item = take(request.agent, [&](const JsonView& open) {
                        return open["id"].raw() == params["itemId"].raw();
                      }).value_or(RawJson{});
    return read_patch_request(params, JsonView(item.text), choices);
  }
  const bool is_elicitation = request.method == elicitation_method;
  if (is_elicitation && params["_meta"]["codex_approval_kind"].text() == "mcp_tool_call")
    return read_mcp_call(request, choices);
  if (!choices.given.answers_questions || (!is_elicitation && request.method != question_method))
    return std::nullopt;
  return Subject{
      {{}, is_elicitation ? "elicitation" : "question", params["itemId"].text(), request.body}};
}

std::optional<Subject> RequestReader::read_mcp_call(const Message& request,
                                                    const Choices& choices) {
  const JsonView params(request.body.text);
  const auto server = params["serverName"].text();
  const auto meta = params["_meta"];
  // Older versions name the tool only in their message.
  const auto found = take(request.agent, [&](const JsonView& open) {
    const auto tool = open["tool"].text();
    const bool same_tool = meta["tool_name"].exists()
                               ? meta["tool_name"].text() == tool
                               : params["message"].text().contains('"' + tool + '"');
    return open["server"].text() == server && same_tool &&
           (!meta["tool_params"].exists() ||
            same_json(open["arguments"].copy(), meta["tool_params"].copy()));
  });
  if (!found) return std::nullopt;
  const JsonView item(found->text);
  const auto arguments = item["arguments"].copy();
  Subject subject{{{},
                   "mcp",
                   item["id"].text(),
                   arguments,
                   fmt::format("mcp.{}.{}", server, item["tool"].text())},
                  texts_in(arguments)};
  subject.read_only =
      item["readOnlyHint"].is_true() || meta["tool_annotations"]["readOnlyHint"].is_true();
  const auto& typed = choices.given.mcp_servers;
  if (typed && typed->contains(server)) {
    subject.own = typed->at(server).permission;
    subject.cautious = typed->at(server).cautious && !subject.read_only;
  }
  subject.needs_leave = !typed && !subject.read_only && is_confined(choices.sandbox);
  return subject;
}

std::vector<Event::Body> review_events(const JsonView& review) {
  const auto action = review["action"];
  const auto type = action["type"].text();
  const auto id = "review-" + review["reviewId"].text();
  ApprovalRequested request{id, "command", review["targetItemId"].text(), action.copy(), "shell"};
  if (type == "applyPatch") {
    request.kind = "patch";
    request.name = "apply_patch";
  } else if (type == "mcpToolCall") {
    request.kind = "mcp";
    request.name = fmt::format("mcp.{}.{}", action["server"].text(), action["toolName"].text());
  }
  request.escalation = request.kind != "mcp";
  const auto status = review["review"]["status"].text();
  return {std::move(request),
          ApprovalResolved{id, status == "approved" ? Decision::allow : Decision::deny,
                           status == "aborted" ? "turn" : "reviewer"}};
}

Response answer(std::string_view method, Decision decision, const RawJson& content) {
  const bool yes = decision == Decision::allow;
  if (method == command_method || method == patch_method)
    return {JsonWriter().add("decision", yes ? "accept" : "decline").done()};
  if (method == elicitation_method) {
    return {yes ? JsonWriter().add("action", "accept").add("content", content).done()
                : RawJson{R"({"action":"decline"})"}};
  }
  if (method == question_method)
    return {JsonWriter().add("answers", yes ? content : RawJson{"{}"}).done()};
  if (method == "item/permissions/requestApproval") return {{R"({"permissions":{}})"}};
  if (method == "execCommandApproval" || method == "applyPatchApproval") {
    return {{R"({"decision":{"denied":{"rejection":"denied by policy"}}})"}};
  }
  if (method == tool_call_method) return tool_response({false, "This tool is not available here."});
  const auto message = fmt::format("Drover does not handle {}", method);
  return {JsonWriter().add("code", -32601).add("message", message).done(), true};
}

Response tool_response(const ToolAnswer& answer) {
  const auto item = JsonWriter().add("type", "inputText").add("text", answer.output).done();
  return {JsonWriter().add("success", answer.ok).add("contentItems", json_array({item})).done()};
}

bool is_host_call(const JsonView& item) {
  const auto type = item["type"].text();
  return type == "dynamicToolCall" ||
         (type == "mcpToolCall" && item["server"].text() == relay_name);
}

}  // namespace drover::codex
