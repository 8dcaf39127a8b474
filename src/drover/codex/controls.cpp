#include <drover/codex/controls.hpp>
#include <drover/messages/json_tree.hpp>
#include <drover/messages/policy.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::codex {
namespace {

/// Drover keeps the deadlines of host tools itself, and an approval may take long.
constexpr int relay_timeout_seconds = 30 * 86'400;

/// The features that the controls turn off.
std::vector<std::string> features_off(const SessionSettings& given) {
  std::vector<std::string> names;
  if (given.code_mode == false)
    names.insert(names.end(), {"code_mode", "code_mode_only", "code_mode_prewarm"});
  if (given.subagents == false) names.insert(names.end(), {"multi_agent", "multi_agent_v2"});
  if (given.mcp_servers) names.insert(names.end(), {"plugins", "apps"});
  return names;
}

json::object server_config(const McpServer& server) {
  json::object out{{"required", server.required}};
  // Codex reads a server's resources without asking.
  if (server.permission == Permission::deny) out["enabled"] = false;
  if (server.enabled_tools) out["enabled_tools"] = json::value_from(*server.enabled_tools);
  if (!server.command.empty()) {
    out["command"] = server.command.front();
    out["args"] = json::array(server.command.begin() + 1, server.command.end());
    out["env"] = json::value_from(server.env);
    return out;
  }
  // As with a model's key, the thread's settings are the one place that no file or child sees.
  auto headers = server.headers;
  if (server.bearer_token) headers["Authorization"] = "Bearer " + *server.bearer_token;
  out["url"] = server.url;
  out["http_headers"] = json::value_from(headers);
  return out;
}

/// Which of a server's calls Codex asks about: all, none, or those that the server's hints suggest.
/// Null leaves that to `config`.
const char* approval_mode(const SessionSettings& given, std::string_view name) {
  if (!given.mcp_servers && !given.approvals) return nullptr;
  if (given.mcp_servers && !judges_mcp_calls(given)) {
    const auto& server = given.mcp_servers->find(name)->second;
    if (server.cautious && !server.permission) return "auto";
  }
  // Where the gate is not asked, it has no server whose calls it could refuse.
  const bool asks_gate = given.backend != Backend::exec && reviewer_of(given) == Reviewer::caller;
  return asks_gate ? "prompt" : "approve";
}

void add_servers(json::object& config, const SessionSettings& given,
                 const Surroundings& surroundings) {
  if (given.mcp_servers) {
    config["mcp_oauth_credentials_store"] = "file";
    auto& servers = config["mcp_servers"].emplace_object();
    for (const auto& [name, server] : *given.mcp_servers) servers[name] = server_config(server);
  }
  if (auto* servers = config.if_contains("mcp_servers");
      servers != nullptr && servers->is_object()) {
    servers->as_object().erase(relay_name);
    for (auto& entry : servers->as_object()) {
      auto* server = entry.value().if_object();
      if (server == nullptr) continue;
      // Commands carry their thread's id, but an MCP server would carry nothing.
      if (server->contains("command"))
        merge_at(*server, fmt::format("env.{}", session_variable),
                 json::string(surroundings.session.value));
      const auto* mode = approval_mode(given, entry.key());
      if (mode == nullptr) continue;
      (*server)["default_tools_approval_mode"] = mode;
      server->erase("tools");
    }
  }
  if (!surroundings.relay) return;
  // Its calls pass the gate on our side, so Codex asks nobody.
  auto relay = server_config(*surroundings.relay);
  relay["default_tools_approval_mode"] = "approve";
  relay["tool_timeout_sec"] = relay_timeout_seconds;
  relay["supports_parallel_tool_calls"] = true;
  merge_at(config, fmt::format("mcp_servers.{}", relay_name), std::move(relay));
}

Preflight requirements_check(const SessionSettings& given) {
  return {{"configRequirements/read", {}},
          [off = features_off(given), search = given.web_search](const JsonView& reply) {
            const auto required = reply["requirements"];
            for (const auto& name : off) {
              if (required["featureRequirements"][name].is_true())
                return fmt::format("Codex's managed requirements keep `{}` on", name);
            }
            const auto allowed = required["allowedWebSearchModes"];
            const auto is_chosen = [&](const JsonView& mode) {
              return mode.text() == name_of(*search);
            };
            const bool forbidden = search && search != WebSearch::disabled && allowed.exists() &&
                                   std::ranges::none_of(allowed.items(), is_chosen);
            return forbidden
                       ? fmt::format("Codex's managed requirements forbid `web_search = \"{}\"`",
                                     name_of(*search))
                       : std::string();
          }};
}

}  // namespace

void add_controls(json::object& config, const Choices& choices, const Surroundings& surroundings) {
  const auto& given = choices.given;
  add_servers(config, given, surroundings);
  for (const auto& name : features_off(given)) merge_at(config, "features." + name, false);
  if (given.code_mode == true) merge_at(config, "features.code_mode", true);
  if (given.subagents) merge_at(config, "agents.enabled", *given.subagents);
  if (given.web_search) config["web_search"] = name_of(*given.web_search);
  if (given.answers_questions && given.backend != Backend::exec)
    merge_at(config, "features.default_mode_request_user_input", true);
  if (given.verbosity || given.code_mode == false) config.erase("model_catalog_json");
  if (given.verbosity) config.erase("model_verbosity");
  if (given.verbosity && surroundings.has_verbosity)
    config["model_verbosity"] = name_of(*given.verbosity);
}

std::string session_mark(const SessionId& session) {
  return fmt::format("{}={}", session_variable, session.value);
}

bool has_overridable_controls(const SessionSettings& given) {
  return !features_off(given).empty() || given.web_search;
}

std::vector<Preflight> preflights(const Choices& choices) {
  const auto& given = choices.given;
  std::vector<Preflight> checks;
  if (given.backend == Backend::exec) return checks;
  if (has_overridable_controls(given)) checks.push_back(requirements_check(given));
  if (given.environment == Execution::none) {
    for (const char* place : {"local", "remote"}) {
      checks.push_back({{"environment/status", JsonWriter().add("environmentId", place).done()},
                        [place](const JsonView& reply) {
                          return reply["status"].text() == "unknown"
                                     ? std::string()
                                     : fmt::format("Codex still has a {} environment", place);
                        }});
    }
  }
  if (given.mcp_servers) {
    // Ours come with the thread, so any that is listed would be another, or be merged into one of
    // ours.
    checks.push_back({{"config/read", JsonWriter().add("cwd", choices.cwd.string()).done()},
                      [](const JsonView& reply) {
                        const auto others = reply["config"]["mcp_servers"];
                        return others.members().empty()
                                   ? std::string()
                                   : fmt::format(
                                         "Codex's own settings have the MCP server `{}`, and "
                                         "`mcp_servers` allows no other",
                                         others.members().front().first);
                      }});
  }
  return checks;
}

}  // namespace drover::codex
