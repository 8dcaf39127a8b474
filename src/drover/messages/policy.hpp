#pragma once

#include <drover/messages/event.hpp>
#include <drover/messages/settings.hpp>

namespace drover {

/// A call, as the gate judges it.
struct Subject {
  ApprovalRequested request;  ///< Without `id` and `asks`.
  /// What a rule's prefix is held against. To allow, it must fit all; to ask or deny, any.
  std::vector<std::string> parts{};
  bool plain = true;  ///< If not, it may do more than its parts show, so no prefix allows it.
  bool read_only = false;
  std::optional<Permission> own{};  ///< The tool's, or its server's.
  bool needs_leave = false;         ///< With no setting for it, it is asked about.
  bool cautious = false;            ///< The same, even where the default allows.
};

/// Any deny comes first; then the tool's or server's own permission, the rules and the default.
/// Nothing if no setting has a say, and the call may run. An escalation is never allowed unasked.
std::optional<Permission> judge(const Subject& subject, const SessionSettings& settings);

/// Whether a command or a patch within the sandbox can be refused, so that Codex must ask for each.
bool gates_commands(const SessionSettings& settings);

/// Whether a call to an MCP server that is started can be refused.
bool gates_mcp_calls(const SessionSettings& settings);

/// Whether Codex must ask about every MCP call, since a rule or the default may have a say.
bool judges_mcp_calls(const SessionSettings& settings);

bool has_cautious_server(const SessionSettings& settings);

/// The `reviewer` that holds. Any but the caller decides inside Codex, where the gate sees nothing,
/// so it is the caller wherever the gate has a say about Codex's calls.
Reviewer reviewer_of(const SessionSettings& settings);

bool answers_approvals(const SessionSettings& settings);

/// Every text among a call's arguments. No one of them will do: the model chooses their order.
std::vector<std::string> texts_in(const RawJson& arguments);

/// What the model is told of a refusal `by` someone.
std::string refusal_text(std::string_view by);

}  // namespace drover
