#include <drover/codex/controls.hpp>
#include <drover/codex/escalation.hpp>
#include <drover/codex/history_items.hpp>
#include <drover/codex/thread_config.hpp>
#include <drover/codex/toml_text.hpp>
#include <drover/messages/backends.hpp>
#include <drover/messages/policy.hpp>
#include <drover/messages/settings_json.hpp>

#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::codex {
namespace {

/// The id of our provider and of our permission profile.
constexpr const char* own_id = "drover";

constexpr std::int64_t default_tool_output_tokens = 12'000;

/// Off in each home and again in each thread, where `config` could turn them on. They store the
/// environment on disk, contact other hosts, retry a dead endpoint for ever, or start turns that
/// nobody asked for.
constexpr std::array switched_off{
    "features.shell_snapshot", "features.shell_snapshot_v2",
    "features.plugins",        "features.apps",
    "analytics.enabled",       "features.unbounded_connection_retries",
    "features.goals",
};

/// Keys of `config` that would undo the sandbox, the trust list or the choice of endpoint.
constexpr std::array reserved{
    "sandbox_mode", "sandbox_workspace_write", "default_permissions", "permissions",    "projects",
    "profile",      "openai_base_url",         "chatgpt_base_url",    "model_provider",
};

template <class Map>
json::object to_object(const Map& map) {
  json::object object;
  for (const auto& [key, value] : map) object[key] = value;
  return object;
}

void add_provider(json::object& config, const Provider& provider) {
  const auto& endpoint = provider.endpoint;
  if (endpoint.context_window) config["model_context_window"] = *endpoint.context_window;
  if (!endpoint.login.empty()) return;
  // A key in a thread's config travels on stdin alone: no environment or file ever holds it.
  json::object own{{"name", own_id},
                   {"base_url", provider.base_url},
                   {"wire_api", "responses"},
                   {"requires_openai_auth", false}};
  if (!provider.key.empty()) own["experimental_bearer_token"] = provider.key;
  if (!provider.query.empty()) own["query_params"] = to_object(provider.query);
  if (!endpoint.headers.empty()) own["http_headers"] = to_object(endpoint.headers);
  merge_at(config, fmt::format("model_providers.{}", own_id), std::move(own));
  auto& merged = config["model_providers"].as_object()[own_id].as_object();
  for (const char* other_source : {"env_key", "auth"}) merged.erase(other_source);
}

void add_profile(json::object& config, const Choices& choices, const Confinement& confinement) {
  json::object filesystem;
  for (const auto& path : confinement.writable) filesystem[path.string()] = "write";
  for (const auto& path : confinement.read_only) filesystem[path.string()] = "read";
  for (const auto& path : confinement.hidden) filesystem[path.string()] = "deny";
  json::object profile;
  profile["extends"] = choices.sandbox == Sandbox::read_only ? ":read-only" : ":workspace";
  profile["filesystem"] = std::move(filesystem);
  if (grants_network(choices.given)) merge_at(profile, "network.enabled", true);
  config["default_permissions"] = own_id;
  config["permissions"].emplace_object()[own_id] = std::move(profile);
}

json::object thread_config(const Choices& choices, const Surroundings& surroundings) {
  const auto& given = choices.given;
  auto config = read_config(given.config);
  for (const char* key : reserved) config.erase(key);
  for (const char* key : switched_off) merge_at(config, key, false);
  add_provider(config, choices.provider);
  add_controls(config, choices, surroundings);
  if (is_confined(choices.sandbox)) add_profile(config, choices, surroundings.confinement);
  if (const auto effort = given.effort ? given.effort : choices.provider.endpoint.effort) {
    config["model_reasoning_effort"] = *effort;
  }
  // Left alone, the limit depends on the model, and a receipt could not report a cut.
  if (!given.tools.empty() || given.tool_output_bytes)
    config["tool_output_token_limit"] = tool_output_limit(given) / bytes_per_token;

  // A login shell would bring back the user's secrets, and drop `apply_patch` from PATH.
  config["allow_login_shell"] = false;
  auto& policy = config["shell_environment_policy"].emplace_object();
  policy["inherit"] = "none";
  auto variables = to_object(surroundings.command_environment);
  variables.erase(escalated_network_variable);
  if (given.escalates_network == true && is_confined(choices.sandbox))
    variables[escalated_network_variable] = "1";
  policy["set"] = std::move(variables);

  // Codex trusts a project that it is told nothing about, and then starts the project's programs.
  auto& projects = config["projects"].emplace_object();
  for (const auto& [folder, trusted] : surroundings.trusted) {
    projects[folder.string()].emplace_object()["trust_level"] = trusted ? "trusted" : "untrusted";
  }
  return config;
}

const char* approval_policy(const SessionSettings& given) {
  if (gates_commands(given)) return "untrusted";
  return reviewer_of(given) == Reviewer::nobody ? "never" : "on-request";
}

JsonWriter thread_params(const Choices& choices, const Surroundings& surroundings) {
  JsonWriter params;
  params.add("cwd", choices.cwd.string()).add("approvalPolicy", approval_policy(choices.given));
  params.add("approvalsReviewer", "user");  // See `enlist_reviewer`.
  params.add("modelProvider", choices.provider.endpoint.login.empty() ? own_id : "openai");
  if (choices.given.model) params.add("model", *choices.given.model);
  if (!is_confined(choices.sandbox)) params.add("sandbox", "danger-full-access");
  if (!surroundings.instructions.empty()) {
    params.add("developerInstructions", surroundings.instructions);
  }
  params.add("config", serialize_json(thread_config(choices, surroundings)));
  return params;
}

RawJson dynamic_tools(const SessionSettings& given) {
  return tool_catalog(transport_of(given) == ToolTransport::dynamic ? given.tools
                                                                    : std::vector<Tool>{});
}

}  // namespace

bool uses_relay(const SessionSettings& settings) {
  return transport_of(settings) == ToolTransport::mcp;
}

RawJson tool_catalog(const std::vector<Tool>& tools) {
  std::vector<RawJson> catalog;
  for (const auto& tool : tools) {
    JsonWriter entry;
    entry.add("type", "function").add("name", tool.name).add("description", tool.description);
    catalog.push_back(entry.add("inputSchema", tool.input_schema).done());
  }
  return json_array(catalog);
}

Request start_thread(const Choices& choices, const Surroundings& surroundings) {
  auto params = thread_params(choices, surroundings);
  if (choices.history == History::journal) {
    params.add("ephemeral", true).add("experimentalRawEvents", true);
  }
  if (const auto tools = dynamic_tools(choices.given); tools.text != "[]")
    params.add("dynamicTools", tools);
  return {"thread/start", params.done()};
}

Request resume_thread(const Choices& choices, const Surroundings& surroundings,
                      std::string_view thread) {
  auto params = thread_params(choices, surroundings);
  return {"thread/resume", params.add("threadId", thread).add("excludeTurns", true).done()};
}

std::string shape_of(const Choices& choices, const Surroundings& surroundings) {
  JsonWriter fixed;
  fixed.add("instructions", surroundings.instructions).add("tools", dynamic_tools(choices.given));
  fixed.add("subagents", choices.given.subagents != false)
      .add("code_mode", choices.given.code_mode != false);
  // A thread keeps the base instructions of its first model.
  fixed.add("model", choices.given.model.value_or(""));
  const JsonView config(choices.given.config.text);
  for (const char* key : {"model", "instructions", "model_instructions_file"})
    fixed.add(key, config[key].copy());
  return digest(fixed.done().text);
}

std::string fingerprint_of(const Choices& choices) {
  const auto& given = choices.given;
  json::object config;
  add_controls(config, choices, {});
  config["reviewer"] = name_of(reviewer_of(given));
  config["escalates_network"] = given.escalates_network == true;
  auto stored = storable_settings(given);
  for (const char* only_drovers : {"priority", "budget", "batch"}) stored.erase(only_drovers);
  return digest(serialize_json(json::array{stored, given.config.text, config, to_object(given.env),
                                           tool_catalog(given.tools).text})
                    .text);
}

std::string thread_mark(std::string_view thread) {
  return fmt::format("CODEX_THREAD_ID={}", thread);
}

std::size_t tool_output_limit(const SessionSettings& settings) {
  if (settings.tool_output_bytes) return std::max(*settings.tool_output_bytes, bytes_per_token);
  const auto tokens = JsonView(settings.config.text)["tool_output_token_limit"].integer();
  return static_cast<std::size_t>(tokens.value_or(default_tool_output_tokens)) * bytes_per_token;
}

bool reaches_out(const SessionSettings& settings) {
  const JsonView config(settings.config.text);
  constexpr std::array keys{"mcp_servers", "hooks", "notify", "otel", "agents", "features"};
  return settings.mcp_servers ||
         std::ranges::any_of(keys, [&](const char* key) { return config[key].exists(); });
}

RawJson home_settings(bool login, std::string_view login_url) {
  json::object config{{"cli_auth_credentials_store", "file"}, {"thread_unload_delay_secs", 0}};
  for (const char* key : switched_off) merge_at(config, key, false);
  if (!login) {
    // Each thread brings its provider. This one keeps Codex from contacting its built-in one.
    merge_at(config, "features.api_key_model_discovery", false);
    config["model_provider"] = "none";
    merge_at(config, "model_providers.none",
             json::object{{"name", "none"}, {"base_url", "http://127.0.0.1:0"}});
  } else if (!login_url.empty()) {
    config["openai_base_url"] = config["chatgpt_base_url"] = login_url;
  }
  return serialize_json(config);
}

std::string home_config(bool login, std::string_view login_url) {
  return toml_document(JsonView(home_settings(login, login_url).text));
}

}  // namespace drover::codex
