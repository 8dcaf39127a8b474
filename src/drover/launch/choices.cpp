#include <drover/io/files.hpp>
#include <drover/io/url.hpp>
#include <drover/launch/choices.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/launchers.hpp>
#include <drover/messages/backends.hpp>
#include <drover/messages/schema.hpp>
#include <drover/messages/text.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view openai_url = "https://api.openai.com/v1";
constexpr std::string_view usual_key = "OPENAI_API_KEY";

constexpr std::array built_in_tools{"apply_patch",        "exec",
                                    "exec_command",       "list_mcp_resource_templates",
                                    "list_mcp_resources", "read_mcp_resource",
                                    "request_user_input", "shell",
                                    "tool_search",        "update_plan",
                                    "view_image",         "wait",
                                    "web_search",         "write_stdin"};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> reason, Args&&... args) {
  throw Failure(ErrorCode::invalid_input, fmt::format(reason, std::forward<Args>(args)...));
}

bool is_printable(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
}

bool is_name(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char c) {
    return std::isalnum(c) != 0 || punctuation.contains(static_cast<char>(c));
  });
}

Endpoint find_endpoint(const Settings& settings, const std::string& name) {
  const auto found = settings.endpoints.find(name);
  if (found != settings.endpoints.end()) return found->second;
  if (name == default_endpoint) return {};
  std::set<std::string_view> names{default_endpoint};
  for (const auto& entry : settings.endpoints) names.insert(entry.first);
  refuse("there is no endpoint `{}`; there are: {}", name, fmt::join(names, ", "));
}

/// The default endpoint makes do with what the user has: a key, else a login.
void complete_default(Endpoint& endpoint, const Environment& environment) {
  if (!endpoint.login.empty() || !endpoint.api_key_env.empty()) return;
  if (!trim(variable(environment, usual_key)).empty()) {
    endpoint.api_key_env = usual_key;
  } else if (endpoint.url.empty()) {
    endpoint.login = default_login(environment);
    if (fs::exists(endpoint.login)) return;
    refuse(
        "no model is set up. Set {}, run `codex login`, or give --base-url URL; or try Drover "
        "against its scripted model with --offline",
        usual_key);
  }
}

void add_url(codex::Provider& provider, const std::string& key) {
  const auto url = io::parse_url(provider.endpoint.url, fmt::format("`{}.url`", key));
  if (url.has_credentials) refuse("`{0}.url` holds a password; use `{0}.api_key_env`", key);
  if (url.base.ends_with("/chat/completions") || url.base.ends_with("/v1/messages")) {
    throw Failure(ErrorCode::unsupported,
                  fmt::format("`{}.url` is for the Chat Completions or Anthropic protocol, but "
                              "Codex speaks only the Responses API",
                              key));
  }
  provider.base_url = url.base;
  if (url.base.ends_with("/responses")) provider.base_url.erase(url.base.rfind('/'));
  provider.query = url.query;
}

void check_headers(const Environment& headers, const std::string& key) {
  for (const auto& [name, value] : headers) {
    if (!is_name(name, "-_.") || !is_printable(value))
      refuse("`{}.headers`: `{}` is not a header name with one line of ASCII text", key, name);
  }
}

void add_credentials(codex::Provider& provider, const Environment& environment,
                     const std::string& key) {
  auto& endpoint = provider.endpoint;
  if (!endpoint.login.empty()) {
    if (!endpoint.api_key_env.empty() || !endpoint.headers.empty()) {
      refuse("`{}` has a login, so it can have no key or headers", key);
    }
    if (!fs::is_regular_file(endpoint.login)) {
      refuse("`{}.login`: {} is not a file; run `codex login`", key, endpoint.login.string());
    }
    endpoint.login = fs::canonical(endpoint.login);
  } else if (!endpoint.api_key_env.empty()) {
    // People paste the key itself here, so what cannot be a name is not repeated.
    if (!is_name(endpoint.api_key_env, "_")) {
      refuse("`{}.api_key_env` must be the name of a variable, not the key", key);
    }
    provider.key = trim(variable(environment, endpoint.api_key_env));
    if (provider.key.empty()) {
      const auto& name = endpoint.api_key_env;
      const bool could_be_key =
          name.size() >= 16 &&
          (!name.contains('_') ||
           std::ranges::any_of(name, [](unsigned char c) { return std::islower(c) != 0; }));
      refuse("`{}.api_key_env` must name a variable that holds the key, but {} is not set", key,
             could_be_key ? "what it names" : name);
    }
    if (!is_printable(provider.key))
      refuse("{} has characters that no key has", endpoint.api_key_env);
  }
  check_headers(endpoint.headers, key);
}

codex::Provider choose_provider(const Settings& settings, const Environment& environment,
                                const std::string& name) {
  codex::Provider provider{.endpoint = find_endpoint(settings, name), .name = name};
  auto& endpoint = provider.endpoint;
  const auto key = "endpoints." + name;
  if (!settings.offline_url.empty()) {
    endpoint = {.url = settings.offline_url,
                .effort = endpoint.effort,
                .context_window = endpoint.context_window,
                .running_turns = endpoint.running_turns};
  } else if (name == default_endpoint) {
    complete_default(endpoint, environment);
    if (endpoint.url.empty() && endpoint.login.empty()) endpoint.url = openai_url;
  }
  if (endpoint.url.empty() && endpoint.login.empty()) refuse("`{}` needs a url or a login", key);
  if (!endpoint.url.empty()) add_url(provider, key);
  add_credentials(provider, environment, key);
  return provider;
}

/// Empty unless the endpoint is a pool.
std::vector<codex::Provider> choose_pool(const Settings& settings, const Environment& environment,
                                         const std::string& name) {
  const auto endpoint = find_endpoint(settings, name);
  const bool has_more = !endpoint.url.empty() || !endpoint.login.empty() ||
                        !endpoint.api_key_env.empty() || !endpoint.headers.empty() ||
                        endpoint.effort || endpoint.context_window || endpoint.running_turns;
  if (!endpoint.pool.empty() && has_more)
    refuse("`endpoints.{}` is a pool, so its other settings belong to its members", name);
  std::vector<codex::Provider> pool;
  for (const auto& member : endpoint.pool) {
    if (!find_endpoint(settings, member).pool.empty())
      refuse("`endpoints.{}.pool`: `{}` is a pool itself", name, member);
    if (std::ranges::count(endpoint.pool, member) > 1)
      refuse("`endpoints.{}.pool` names `{}` twice", name, member);
    pool.push_back(choose_provider(settings, environment, member));
  }
  return pool;
}

bool is_state(const Settings& settings, const fs::path& folder) {
  return io::is_within(folder, settings.state_dir) ||
         (!settings.sqlite_dir.empty() && io::is_within(folder, settings.sqlite_dir));
}

fs::path existing_folder(const Settings& settings, const fs::path& path, std::string_view key) {
  std::error_code missing;
  auto folder = fs::canonical(path, missing);
  if (missing || !fs::is_directory(folder)) refuse("`{}`: {} is not a folder", key, path.string());
  if (!is_utf8(folder.string())) refuse("`{}`: the folder's name is not UTF-8", key);
  if (is_state(settings, folder)) {
    refuse("`{}`: {} lies in Drover's state folder, which commands may not see", key,
           path.string());
  }
  return folder;
}

/// It is looked for when the thread is opened.
fs::path far_folder(const fs::path& path, std::string_view key) {
  auto folder = far_spelling(path);
  if (!is_utf8(folder.string())) refuse("`{}`: the folder's name is not UTF-8", key);
  return folder;
}

void check_launcher(const Settings& settings, const Launcher::Traits& traits,
                    const SessionSettings& session, const codex::Choices& choices) {
  const auto rule_out = [&](bool is_used, std::string_view what) {
    if (!is_used) return;
    throw Failure(ErrorCode::unsupported,
                  fmt::format("the launcher `{}` does not support {}", *session.launcher, what));
  };
  const auto has_login = [](const codex::Provider& x) { return !x.endpoint.login.empty(); };
  rule_out(has_login(choices.provider) || std::ranges::any_of(choices.pool, has_login),
           "an endpoint with a login, whose tokens it would have to hand over; use a key");
  rule_out(session.backend == Backend::exec, "the backend `exec`");
  if (traits.shows_workspace) return;
  rule_out(session.repository.has_value(), "`repository`: its workspace is elsewhere");
  rule_out(traits.has_cells && !settings.cluster.url.empty(),
           "a cluster: its workspace is a volume, which another worker would not have");
  rule_out(traits.has_cells && session.writable_roots && !session.writable_roots->empty(),
           "`writable_roots`: its workspace is a volume");
  const auto rules = session.approvals.value_or(Approvals{}).rules.value_or(std::vector<Rule>{});
  rule_out(std::ranges::any_of(
               rules, [](const Rule& x) { return x.tool == "apply_patch" && !x.prefix.empty(); }),
           "a rule for `apply_patch` with a `prefix`: the workspace's links are out of sight");
}

void check_tools(std::vector<Tool>& tools) {
  std::set<std::string_view> names;
  for (auto& tool : tools) {
    if (!is_name(tool.name, "_-") || tool.name.size() > 128 || tool.name.starts_with("mcp__")) {
      refuse("`{}` cannot name a tool: use up to 128 letters, digits, _ and -", tool.name);
    }
    if (std::ranges::count(built_in_tools, tool.name) > 0)
      refuse("`{}` names one of Codex's own tools", tool.name);
    if (!names.insert(tool.name).second) refuse("two tools are named `{}`", tool.name);
    tool.input_schema =
        checked_schema(tool.input_schema, fmt::format("the schema of `{}`", tool.name));
  }
}

bool is_b64token(std::string_view token) {
  return is_name(token.substr(0, token.find_last_not_of('=') + 1), "-._~+/");
}

void check_server(const std::string& name, McpServer& server, const Environment& environment) {
  const auto key = "mcp_servers." + name;
  if (!is_name(name, "_-")) refuse("`{}`: a server's name has only letters, digits, _ and -", key);
  auto plain = lowercase(name);
  std::ranges::replace(plain, '-', '_');
  if (plain == relay_name || plain.starts_with("codex_") || plain == "node_repl" ||
      plain == "cua_repl")
    refuse("`{}`: this name is reserved", key);
  if (server.url.empty() == server.command.empty())
    refuse("`{}` needs a url or a command, and not both", key);
  if (!server.bearer_token_env.empty())
    server.bearer_token = variable(environment, server.bearer_token_env);
  if (server.url.empty() ? server.bearer_token || !server.headers.empty() : !server.env.empty()) {
    refuse("`{}`: a token and headers are for a url, and `env` is for a command", key);
  }
  if (!server.url.empty() &&
      io::parse_url(server.url, fmt::format("`{}.url`", key)).has_credentials)
    refuse("`{0}.url` holds a password; use `{0}.bearer_token`", key);
  if (server.bearer_token && !is_b64token(*server.bearer_token))
    refuse("`{}`: the bearer token is empty, or not an RFC 6750 b64token", key);
  check_headers(server.headers, key);
}

/// A patch's paths are judged from the workspace, so its rules must be spelled so too.
void check_rules(std::vector<Rule>& rules, const fs::path& cwd) {
  for (auto& rule : rules) {
    if (rule.tool.empty()) refuse("`approvals.rules`: `tool` is empty; `*` names every tool");
    if (rule.tool != "apply_patch" || rule.prefix.empty()) continue;
    const auto path = fs::weakly_canonical(cwd / rule.prefix);
    rule.prefix = io::is_within(path, cwd) ? path.lexically_relative(cwd) : path;
    if (rule.prefix == ".")
      refuse("`approvals.rules`: leave out a `prefix` that is the whole workspace");
  }
}

Sandbox choose_sandbox(SessionSettings& session) {
  // A level stays a level in the journal, so that a later one can change it.
  if (!session.sandbox && !session.git) session.sandbox = Sandbox::workspace_write;
  return sandbox_of(session);
}

void add_credentials_in(const auto& pairs, Secrets& secrets) {
  for (const auto& [name, value] : pairs) {
    const auto lower = lowercase(name);
    for (const char* word : {"auth", "key", "token", "secret", "cookie", "sig"}) {
      // What follows a scheme such as `Bearer` may be repeated alone.
      if (lower.contains(word)) secrets.add(value.substr(value.rfind(' ') + 1));
    }
  }
}

void check_environment(const Environment& environment) {
  for (const auto& [name, value] : environment) {
    if (!is_name(name, "_.-") || value.contains('\0')) {
      refuse("`env`: `{}` is not a variable's name with text as its value", name);
    }
  }
}

}  // namespace

codex::Choices choose(const Settings& settings, const Environment& environment,
                      SessionSettings session, Secrets secrets) {
  if (is_state(settings, settings.data_dir)) {
    refuse("`data_dir` may not lie in the state folder: commands need Codex's helpers");
  }
  codex::Choices choices;
  const auto launcher = session.launcher ? make_launcher(settings, *session.launcher) : nullptr;
  choices.is_local = !launcher;
  choices.far_workspace = launcher && !launcher->traits().shows_workspace;
  const auto folder = [&](const fs::path& path, std::string_view key) {
    return choices.far_workspace ? far_folder(path, key) : existing_folder(settings, path, key);
  };
  choices.cwd = folder(session.cwd.value_or("."), "cwd");
  choices.sandbox = choose_sandbox(session);
  if (session.web_search == WebSearch::cached && !is_confined(choices.sandbox)) {
    throw Failure(ErrorCode::unsupported,
                  "`web_search`: without its own sandbox, Codex makes a cached search live; choose "
                  "`live` or `disabled`");
  }
  choices.history = session.history.value_or(History::native);
  const auto endpoint = session.endpoint.value_or(std::string(default_endpoint));
  choices.pool = choose_pool(settings, environment, endpoint);
  choices.provider =
      choices.pool.empty() ? choose_provider(settings, environment, endpoint) : choices.pool[0];
  if (session.batch) check_id(*session.batch, "a batch");
  if (session.writable_roots) {
    for (auto& root : *session.writable_roots) root = folder(root, "writable_roots");
  }
  if (launcher) check_launcher(settings, launcher->traits(), session, choices);
  check_backend(session);
  check_tools(session.tools);
  if (session.approvals && session.approvals->rules)
    check_rules(*session.approvals->rules, choices.cwd);
  check_environment(session.env);
  choices.secrets = std::move(secrets);
  if (session.mcp_servers) {
    for (auto& [name, server] : *session.mcp_servers) {
      check_server(name, server, environment);
      if (server.bearer_token) choices.secrets.add(*server.bearer_token);
      for (const auto* pairs : {&server.headers, &server.env})
        add_credentials_in(*pairs, choices.secrets);
    }
  }
  session.cwd = choices.cwd;

  session.history = choices.history;
  choices.given = std::move(session);
  return choices;
}

Secrets find_secrets(const Settings& settings, const Environment& environment) {
  Secrets secrets;
  for (const auto& key : keys_in(environment, settings)) secrets.add(key);

  for (const auto& entry : settings.endpoints) {
    add_credentials_in(entry.second.headers, secrets);
    auto url = attempt([&] { return io::parse_url(entry.second.url, {}); });
    if (url.ok()) add_credentials_in(url.value().query, secrets);
  }
  return secrets;
}

}  // namespace drover::launch
