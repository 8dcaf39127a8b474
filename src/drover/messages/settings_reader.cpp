#include <drover/messages/error.hpp>
#include <drover/messages/settings_fields.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/messages/text.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace drover {
namespace {

namespace fs = std::filesystem;

struct Source {
  fs::path base;
  bool is_operator = false;
};

struct ZeroOrMore {
  std::size_t& count;
};

/// One value of the settings, with the key that leads to it.
class Value {
 public:
  Value(const json::value& value, std::string key, const Source& source)
      : value_(value), key_(std::move(key)), source_(source) {}

  void read(std::string& x) const {
    if (value_.is_structured() || value_.is_null()) expected("text");
    if (value_.is_double()) expected("text in quotes");
    x = value_.is_string() ? std::string(value_.as_string()) : json::serialize(value_);
    if (!is_utf8(x) || x.contains('\0')) expected("UTF-8 text");
  }

  void read(fs::path& x) const {
    const auto text = as<std::string>();
    if (text.empty()) expected("a path");
    const char* home = secure_getenv("HOME");
    const bool in_home = home != nullptr && (text == "~" || text.starts_with("~/"));
    x = in_home ? fs::path(home + text.substr(1)) : source_.base / text;
  }

  void read(bool& x) const {
    const auto word = value_.is_primitive() ? lowercase(trim(as<std::string>())) : "";
    x = word == "true" || word == "yes" || word == "1";
    if (!x && word != "false" && word != "no" && word != "0") expected("true or false");
  }

  void read(std::size_t& x) const { x = at_least(1, "a whole number above 0"); }

  void read(std::int64_t& x) const {
    const auto number = typed();
    if (!number.is_int64()) expected("a whole number");
    x = number.as_int64();
  }

  void read(double& x) const {
    const auto number = typed();
    x = number.is_number() ? number.to_number<double>() : -1;
    if (std::isnan(x) || x < 0 || x > 1e9) expected("a number from 0 to 1000000000, such as 1.25");
  }

  void read(ZeroOrMore x) const { x.count = at_least(0, "a whole number, 0 or more"); }

  void read(Duration& x) const {
    const auto number = typed();
    const double seconds = number.is_number() ? number.to_number<double>() : 0;
    if (seconds < 0.001 || seconds > 1e8) expected("a number of seconds above 0");
    x = std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
  }

  template <Named E>
  void read(E& x) const {
    const auto found = from_name<E>(lowercase(trim(as<std::string>())));
    if (!found) {
      expected(fmt::format("one of {}, not `{}`", fmt::join(names_of(x), ", "), as<std::string>()));
    }
    x = *found;
  }

  template <class T>
  void read(std::optional<T>& x) const {
    if (!value_.is_null()) read(x ? *x : x.emplace());
  }

  template <class T>
  void read(std::vector<T>& x) const {
    const auto list = typed();
    x.clear();
    if (!list.is_array()) return x.push_back(as<T>());
    for (const auto& item : list.as_array()) x.push_back(Value(item, key_, source_).as<T>());
  }

  template <class T>
  void read(std::map<std::string, T, std::less<>>& x) const {
    for (const auto& [name, item] : table()) child(name, item).read(x[name]);
  }

  void read(RawJson& x) const {
    x = layered({.config = x}, {.config = serialize_json(table())}).config;
  }

  void read(SessionSettings& x) const {
    read_table([&](const auto& field) {
      stored_fields(field, x);
      field("config", x.config);
      field("env", x.env);
      field("tools", x.tools);
      field("mcp_servers", x.mcp_servers);
    });
  }

  void read(Caps& x) const {
    read_table([&](const auto& field) { cap_fields(field, x); });
  }

  void read(Budget& x) const {
    read_table([&](const auto& field) {
      cap_fields(field, x.session);
      field("turn", x.turn);
      field("batch", x.batch);
    });
  }

  void read(Price& x) const {
    std::optional<double> input;
    std::optional<double> output;
    read_table([&](const auto& field) {
      field("input", input);
      field("cached_input", x.cached_input);
      field("output", output);
    });
    if (!input || !output) expected("a table with the prices of `input` and `output`");
    x.input = *input;
    x.output = *output;
  }

  void read(Approvals& x) const {
    read_table([&](const auto& field) {
      field("default", x.by_default);
      field("rules", x.rules);
    });
  }

  void read(Rule& x) const {
    std::optional<Permission> permission;
    read_table([&](const auto& field) {
      field("tool", x.tool);
      field("prefix", x.prefix);
      field("permission", permission);
    });
    if (!permission) expected("tables that each have a `permission`");
    x.permission = *permission;
  }

  void read(json::object& x) const { x = table(); }

  void read(Tool& x) const {
    std::optional<json::object> schema;
    read_table([&](const auto& field) {
      field("name", x.name);
      field("description", x.description);
      field("input_schema", schema);
      field("permission", x.permission);
      field("read_only", x.read_only);
      if (source_.is_operator) field("command", x.command);
    });
    if (schema) x.input_schema = serialize_json(*schema);
    anchor(x.command);
  }

  void read(McpServer& x) const {
    read_table([&](const auto& field) {
      field("url", x.url);
      field("headers", x.headers);
      field("bearer_token", x.bearer_token);
      if (source_.is_operator) field("bearer_token_env", x.bearer_token_env);
      field("command", x.command);
      field("env", x.env);
      field("enabled_tools", x.enabled_tools);
      field("required", x.required);
      field("permission", x.permission);
    });
    anchor(x.command);
  }

  void read(Endpoint& x) const {
    std::string protocol = "responses";
    read_table([&](const auto& field) {
      field("url", x.url);
      field("protocol", protocol);
      field("api_key_env", x.api_key_env);
      field("headers", x.headers);
      field("effort", x.effort);
      field("context_window", x.context_window);
      field("login", x.login);
      field("pool", x.pool);
      field("running_turns", x.running_turns);
    });
    if (const auto name = lowercase(protocol); name != "responses" && name != "openai-responses") {
      throw Failure(ErrorCode::unsupported,
                    fmt::format("`{}.protocol` is `{}`, but Codex speaks only `responses`, not the "
                                "Chat Completions or Anthropic protocols",
                                key_, protocol));
    }
  }

  void read(LauncherSettings& x) const {
    read_table([&](const auto& field) {
      field("kind", x.kind);
      field("command", x.command);
      field("options", x.options);
      field("mounts", x.mounts);
      field("folder", x.folder);
      field("silence", x.silence);
      field("image", x.image);
      field("workspace", x.workspace);
      field("network", x.network);
      field("processes", x.processes);
      field("cpus", x.cpus);
      field("memory_mib", x.memory_mib);
      field("tmp_mib", x.tmp_mib);
    });
    anchor(x.command);
  }

  void read(CodexSettings& x) const {
    read_table([&](const auto& field) {
      field("path", x.path);
      field("version", x.version);
      field("require_version", x.require_version);
    });
    if (x.require_version == "false") x.require_version.clear();
  }

  void read(Limits& x) const {
    read_table([&](const auto& field) {
      field("line_bytes", x.line_bytes);
      field("sessions_per_host", x.sessions_per_host);
      field("threads_per_host", x.threads_per_host);
      field("queued_turns", x.queued_turns);
      field("recoveries", x.recoveries);
      field("host_memory_mib", x.host_memory_mib);
      field("spares", ZeroOrMore{x.spares});
      field("free_memory_mib", ZeroOrMore{x.free_memory_mib});
      field("running_turns", x.running_turns);
      field("running_turns_per_tenant", x.running_turns_per_tenant);
    });
  }

  void read(Timeouts& x) const {
    read_table([&](const auto& field) {
      field("request", x.request);
      field("unreachable", x.unreachable);
      field("stall", x.stall);
      field("interrupt", x.interrupt);
      field("tool", x.tool);
      field("park", x.park);
      field("idle", x.idle);
      field("host_age", x.host_age);
      field("paused", x.paused);
      field("reset", x.reset);
    });
  }

  void read(Tenant& x) const {
    read_table([&](const auto& field) {
      field("token_env", x.token_env);
      field("running_turns", x.running_turns);
      field("budget", x.budget);
      field("budget_period", x.budget_period);
      field("workspace_roots", x.workspace_roots);
    });
  }

  void read(ServerSettings& x) const {
    read_table([&](const auto& field) {
      field("listen", x.listen);
      field("tls_certificate", x.tls_certificate);
      field("tls_key", x.tls_key);
      field("plain_http", x.plain_http);
      field("hosts", x.hosts);
      field("origins", x.origins);
      field("sandbox_id", x.sandbox_id);
      field("tenants", x.tenants);
      field("workspace_roots", x.workspace_roots);
      field("max_sandbox", x.max_sandbox);
      field("endpoints", x.endpoints);
      field("launchers", x.launchers);
      field("allow", x.allow);
      field("repositories", x.repositories);
      field("max_connections", x.max_connections);
      field("max_body_bytes", x.max_body_bytes);
      field("max_sessions", x.max_sessions);
      field("max_turns", x.max_turns);
      field("patience", x.patience);
      field("drain", x.drain);
      field("idle_exit", x.idle_exit);
    });
  }

  void read(ClusterSettings& x) const {
    read_table([&](const auto& field) {
      field("url", x.url);
      field("name", x.name);
      field("credentials", x.credentials);
      field("user", x.user);
      field("password_env", x.password_env);
      field("token_env", x.token_env);
      field("tls_ca", x.tls_ca);
      field("tls_certificate", x.tls_certificate);
      field("tls_key", x.tls_key);
      field("replicas", x.replicas);
      field("lease", x.lease);
      field("drain", x.drain);
      field("retention", x.retention);
      field("workspace_dir", x.workspace_dir);
    });
  }

  void read(Settings& x) const {
    read_table([&](const auto& field) {
      field("state_dir", x.state_dir);
      field("sqlite_dir", x.sqlite_dir);
      field("data_dir", x.data_dir);
      field("retention_days", x.retention_days);
      field("endpoints", x.endpoints);
      field("launchers", x.launchers);
      field("prices", x.prices);
      field("hidden", x.hidden);
      field("pass_env", x.pass_env);
      field("trusted_projects", x.trusted_projects);
      field("codex", x.codex);
      field("limits", x.limits);
      field("timeouts", x.timeouts);
      field("session", x.session);
      field("server", x.server);
      field("cluster", x.cluster);
    });
  }

  template <class T>
  T as() const {
    T x{};
    read(x);
    return x;
  }

 private:
  std::size_t at_least(std::int64_t least, std::string_view what) const {
    const auto number = typed();
    if (!number.is_int64() || number.as_int64() < least) expected(what);
    return static_cast<std::size_t>(number.as_int64());
  }

  /// A program's path must not be taken from the workspace, which the agent can write.
  void anchor(std::vector<std::string>& command) const {
    if (command.empty() || !command[0].contains('/')) return;
    command[0] = Value(json::string(command[0]), key_, source_).as<fs::path>();
  }

  /// Reads the keys that `list_fields` names, and refuses any other.
  template <class ListFields>
  void read_table(const ListFields& list_fields) const {
    const auto members = table();
    std::vector<std::string_view> known;
    list_fields([&](std::string_view name, auto&& target) {
      known.push_back(name);
      if (const auto* item = members.if_contains(name)) child(name, *item).read(target);
    });
    for (const auto& [name, item] : members) {
      if (std::ranges::find(known, std::string_view(name)) != known.end()) continue;
      const auto key = child(name, item).key_;
      refuse_output_cap(key);
      throw Failure(ErrorCode::invalid_input, fmt::format("unknown setting `{}`; known here: {}",
                                                          key, fmt::join(known, ", ")));
    }
  }

  Value child(std::string_view name, const json::value& item) const {
    return {item, key_.empty() ? std::string(name) : fmt::format("{}.{}", key_, name), source_};
  }

  json::value typed() const {
    return value_.is_string() ? parse_value(value_.as_string()) : value_;
  }

  json::object table() const {
    auto table = typed();
    if (!table.is_object()) expected("a table of keys and values");
    return std::move(table.as_object());
  }

  [[noreturn]] void expected(std::string_view what) const {
    throw Failure(ErrorCode::invalid_input, fmt::format("`{}` must be {}", key_, what));
  }

  const json::value& value_;
  std::string key_;
  const Source& source_;
};

}  // namespace

void read_settings(const json::object& tree, const fs::path& base, Settings& settings) {
  Value(tree, {}, {base, true}).read(settings);
}

SessionSettings read_session_settings(const json::object& tree, const fs::path& base) {
  return Value(tree, {}, {base}).as<SessionSettings>();
}

}  // namespace drover
