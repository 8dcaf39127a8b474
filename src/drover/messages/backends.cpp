#include <drover/messages/backends.hpp>
#include <drover/messages/policy.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover {
namespace {

using enum Feature;

constexpr auto support_table = std::to_array<Support>({
    {deltas, "deltas", "text and command output as they are written"},
    {shared_process, "shared-process", "one process for the sessions of a `group`"},
    {steering, "steering", "inputs for a running turn"},
    {compaction, "compaction", "compaction on request"},
    {command_approvals, "command-approvals", "`approvals` that ask or deny commands and patches"},
    {mcp_approvals, "mcp-approvals", "`approvals` or a `permission` that ask or deny MCP calls"},
    {escalations, "escalations", "requests to leave the sandbox"},
    {questions, "questions", "the model's forms and MCP elicitations"},
    {dynamic_tools, "dynamic-tools", "`tool_transport = \"dynamic\"`"},
    {mcp_tools, "mcp-tools", "`tool_transport = \"mcp\"`"},
    {fence_tools, "fence-tools", "`tool_transport = \"fence\"`", true},
    {no_environment, "no-environment", "`environment = \"none\"`"},
});

}  // namespace

std::span<const Support> backend_support() { return support_table; }

std::optional<ToolTransport> transport_of(const SessionSettings& settings) {
  if (settings.tools.empty()) return std::nullopt;
  return settings.tool_transport.value_or(
      settings.backend == Backend::exec ? ToolTransport::fence : ToolTransport::dynamic);
}

void require(const SessionSettings& settings, Feature feature) {
  const auto& support = *std::ranges::find(support_table, feature, &Support::feature);
  if (support.on(backend_of(settings))) return;
  throw Failure(ErrorCode::unsupported,
                fmt::format("the backend `{}` does not support {}; see `drover models`",
                            name_of(backend_of(settings)), support.meaning));
}

void check_backend(const SessionSettings& settings) {
  if (gates_commands(settings)) require(settings, command_approvals);
  const bool asks_of_mcp = has_cautious_server(settings) && settings.reviewer != Reviewer::nobody;
  if (gates_mcp_calls(settings) || asks_of_mcp) require(settings, mcp_approvals);
  if (transport_of(settings) == ToolTransport::dynamic) require(settings, dynamic_tools);
  if (transport_of(settings) == ToolTransport::mcp) require(settings, mcp_tools);
  if (settings.environment == Execution::none) require(settings, no_environment);
}

}  // namespace drover
