#pragma once

#include <string_view>

namespace drover {

/// The one list of the session settings that are single, optional and stored.
template <class Visit, class... Sessions>
void stored_fields(const Visit& visit, Sessions&... x) {
  visit("model", x.model...);
  visit("endpoint", x.endpoint...);
  visit("launcher", x.launcher...);
  visit("cwd", x.cwd...);
  visit("instructions", x.instructions...);
  visit("effort", x.effort...);
  visit("sandbox", x.sandbox...);
  visit("network", x.network...);
  visit("writable_roots", x.writable_roots...);
  visit("group", x.group...);
  visit("history", x.history...);
  visit("resume", x.resume...);
  visit("recovery", x.recovery...);
  visit("git", x.git...);
  visit("filesystem", x.filesystem...);
  visit("web_search", x.web_search...);
  visit("subagents", x.subagents...);
  visit("code_mode", x.code_mode...);
  visit("verbosity", x.verbosity...);
  visit("environment", x.environment...);
  visit("approvals", x.approvals...);
  visit("backend", x.backend...);
  visit("tool_transport", x.tool_transport...);
  visit("tool_rounds", x.tool_rounds...);
  visit("tool_output_bytes", x.tool_output_bytes...);
  visit("priority", x.priority...);
  visit("budget", x.budget...);
  visit("batch", x.batch...);
  visit("repository", x.repository...);
  visit("revision", x.revision...);
}

/// Throws `unsupported` if `key` asks for a maximum of output tokens.
void refuse_output_cap(std::string_view key);

}  // namespace drover
