#include <drover/codex/server_requests.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

namespace drover::codex {
namespace {

struct Question {
  std::string_view method;
  std::string_view kind;  ///< Empty unless it is an approval.
  std::string_view no;
  std::string_view yes = no;
};

constexpr std::string_view decline = R"({"decision":"decline"})";
constexpr std::string_view accept = R"({"decision":"accept"})";
constexpr std::string_view denied = R"({"decision":{"denied":{"rejection":"denied by policy"}}})";
constexpr std::string_view approved = R"({"decision":"approved"})";

constexpr std::array questions{
    Question{"item/commandExecution/requestApproval", "command", decline, accept},
    Question{"item/fileChange/requestApproval", "patch", decline, accept},
    Question{"execCommandApproval", "command", denied, approved},
    Question{"applyPatchApproval", "patch", denied, approved},
    Question{"item/permissions/requestApproval", "permissions", R"({"permissions":{}})"},
    Question{"mcpServer/elicitation/request", "", R"({"action":"decline"})",
             R"({"action":"accept","content":{}})"},
    Question{"item/tool/requestUserInput", "", R"({"answers":{}})"},
};

const Question* find_question(std::string_view method) {
  for (const auto& question : questions) {
    if (question.method == method) return &question;
  }
  return nullptr;
}

/// Nothing if the request asks for something else.
std::optional<std::string_view> approval_kind(const Message& request) {
  const auto* question = find_question(request.method);
  if (question == nullptr) return std::nullopt;
  if (!question->kind.empty()) return question->kind;
  const auto kind = JsonView(request.body.text)["_meta"]["codex_approval_kind"].text();
  if (kind == "mcp_tool_call") return "mcp";
  return std::nullopt;
}

}  // namespace

Verdict decide(const Message& request, Sandbox sandbox) {
  const auto kind = approval_kind(request);
  if (!kind) return {answer(request.method), {Native{request.method, request.body}}};
  const bool unconfined = sandbox == Sandbox::full_access || sandbox == Sandbox::external;
  const auto decision = unconfined && kind != "permissions" ? Decision::allow : Decision::deny;
  const JsonView params(request.body.text);
  const auto call = params["itemId"].exists() ? params["itemId"] : params["callId"];
  // Codex's own ids start again with each process.
  const auto id = "a-" + random_name();
  return {answer(request.method, decision),
          {ApprovalRequested{id, std::string(*kind), call.text(), request.body},
           ApprovalResolved{id, decision, "policy"}}};
}

Response answer(std::string_view method, Decision decision) {
  if (const auto* question = find_question(method)) {
    return {{std::string(decision == Decision::allow ? question->yes : question->no)}};
  }
  if (method == tool_call_method) return tool_response({false, "This tool is not available here."});
  const auto message = fmt::format("Drover does not handle {}", method);
  return {JsonWriter().add("code", -32601).add("message", message).done(), true};
}

Response tool_response(const ToolAnswer& answer) {
  const auto item = JsonWriter().add("type", "inputText").add("text", answer.output).done();
  return {JsonWriter().add("success", answer.ok).add("contentItems", json_array({item})).done()};
}

}  // namespace drover::codex
