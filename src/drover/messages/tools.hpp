#pragma once

// What an agent may call, and who decides whether it does.

#include <drover/messages/json.hpp>

#include <array>
#include <chrono>
#include <functional>
#include <map>
#include <stop_token>

namespace drover {

using Duration = std::chrono::milliseconds;
using Environment = std::map<std::string, std::string, std::less<>>;

enum class Permission : std::uint8_t { allow, ask, deny };
constexpr auto names_of(Permission /*tag*/) {
  return std::to_array<std::string_view>({"allow", "ask", "deny"});
}

enum class DefaultPermission : std::uint8_t { allow, ask, deny, allow_reads };
constexpr auto names_of(DefaultPermission /*tag*/) {
  return std::to_array<std::string_view>({"allow", "ask", "deny", "allow-reads"});
}

struct Rule {
  std::string tool = "*";  ///< A name as in `tool.call`; `*` stands for any text.
  std::string prefix{};    ///< Of a command, a patch's paths, or the texts among the arguments.
  Permission permission = Permission::deny;
};

struct Approvals {
  std::optional<DefaultPermission> by_default{};
  std::optional<std::vector<Rule>> rules{};
};

/// Who decides the calls that Codex itself asks about: escalations, commands that it takes for
/// dangerous, and those to `cautious` servers. `model` is Codex's reviewer; `nobody` refuses them.
enum class Reviewer : std::uint8_t { caller, model, nobody };
constexpr auto names_of(Reviewer /*tag*/) {
  return std::to_array<std::string_view>({"caller", "model", "nobody"});
}

enum class ToolTransport : std::uint8_t { dynamic, mcp, fence };
constexpr auto names_of(ToolTransport /*tag*/) {
  return std::to_array<std::string_view>({"dynamic", "mcp", "fence"});
}

/// The longest result of a host tool.
inline constexpr std::size_t max_tool_output_bytes = 32U << 20U;

struct ToolAnswer {
  bool ok = true;
  std::string output;

  bool operator==(const ToolAnswer&) const = default;
};

/// A tool that runs on Drover's side. With no function or command, the caller answers each
/// `tool.call`.
struct Tool {
  std::string name;
  std::string description;
  RawJson input_schema{R"({"type":"object"})"};
  /// Gets arguments that match the schema, on a worker thread; calls may overlap. What it throws
  /// reaches the model as a failed call.
  std::function<std::string(const RawJson& arguments)> function{};
  /// The same, for one that can stop when its call is cancelled or past its deadline.
  std::function<std::string(const RawJson& arguments, std::stop_token stop)> stoppable_function{};
  /// A program that gets the arguments on stdin, outside any sandbox, and answers on stdout.
  std::vector<std::string> command{};
  std::optional<Permission> permission{};
  bool read_only = false;  ///< For `allow-reads`.

  bool is_callers() const { return !function && !stoppable_function && command.empty(); }
};

/// It has a `url` or a `command`.
struct McpServer {
  std::string url{};
  Environment headers{};
  std::optional<std::string> bearer_token{};
  std::string bearer_token_env{};  ///< A variable of Drover's that holds it.
  std::vector<std::string> command{};
  Environment env{};
  std::optional<std::vector<std::string>> enabled_tools{};
  bool required = false;
  std::optional<Permission> permission{};
  /// Where no permission or rule applies, a call is asked about unless the server declares the tool
  /// harmless. That is how Codex treats its own servers.
  bool cautious = false;
};

using McpServers = std::map<std::string, McpServer, std::less<>>;

/// The MCP server through which host tools reach Codex.
inline constexpr std::string_view relay_name = "drover";

}  // namespace drover
