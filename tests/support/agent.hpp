#pragma once

#include <support/world.hpp>

#define EACH_TRANSPORT()                                            \
  transport = GENERATE(ToolTransport::dynamic, ToolTransport::mcp); \
  CAPTURE(transport)

namespace drover::test {

/// Steps that have a subagent take `steps`, and wait for it.
std::string delegating(const std::string& steps);

/// A world with one session of the library, named `s`, whose caller decides approvals.
struct Agent : World {
  void open(SessionSettings given = {});

  /// Runs a turn of these steps, and keeps its events. `decide` answers what is asked.
  TurnFinished run(const std::string& steps);

  /// A step that calls a host tool.
  std::string call(const std::string& tool, const std::string& arguments = "{}",
                   int count = 1) const;

  /// A stdio MCP server with the tools `write` and `read`, which notes each call in `calls`.
  McpServer mcp_server() const;

  Settings operators = settings();
  ToolTransport transport = ToolTransport::dynamic;
  std::function<Decision(const ApprovalRequested&)> decide = [](const auto&) {
    return Decision::allow;
  };
  RawJson form_answer{"{}"};
  Events events;
  std::vector<ApprovalRequested> asked;
  std::optional<Engine> engine;
  std::optional<Session> session;
};

}  // namespace drover::test
