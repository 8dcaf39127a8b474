#include <drover/fronts/acp/codex_home.hpp>
#include <drover/fronts/acp/rpc.hpp>

#include <drover/messages/settings_json.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <utility>

namespace drover::acp {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_config_bytes = 16U << 20U;
constexpr auto endpoint_name = "codex-home";

/// A table whose keys are removed as they are read, so that the rest can be named.
struct Table {
  json::object left;
  std::string prefix{};

  std::optional<json::value> take(std::string_view key) {
    const auto found = left.find(key);
    if (found == left.end()) return std::nullopt;
    std::optional value(std::move(found->value()));
    left.erase(found);
    return value;
  }

  std::string text(std::string_view key) {
    const auto value = take(key).value_or("");
    if (!value.is_string()) refuse_params(fmt::format("`{}{}` must be text", prefix, key));
    return std::string(value.as_string());
  }

  Table table(std::string_view key) {
    auto value = take(key).value_or(json::object());
    if (!value.is_object()) refuse_params(fmt::format("`{}{}` must be a table", prefix, key));
    return {std::move(value.as_object()), fmt::format("{}{}.", prefix, key)};
  }

  Environment texts(std::string_view key) {
    Environment pairs;
    for (auto inner = table(key); !inner.left.empty();) {
      const std::string name(inner.left.begin()->key());
      pairs[name] = inner.text(name);
    }
    return pairs;
  }

  void move(std::string_view key, json::object& to, std::string_view as) {
    if (auto value = take(key)) merge_at(to, as, std::move(*value));
  }

  void name_rest(std::vector<std::string>& names) const {
    for (const auto& entry : left) names.push_back(prefix + std::string(entry.key()));
  }
};

/// Codex sends a parameter as it is written, so only what would break the URL is escaped.
std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = std::isalnum(byte) != 0 || std::string_view("-._~%+/:,@").contains(c);
    out += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return out;
}

class Reader {
 public:
  explicit Reader(fs::path folder) : folder_(std::move(folder)) {}

  std::vector<std::string> read(json::object config, Presets& presets) {
    Table top{std::move(config)};
    auto profiles = top.table("profiles");
    if (const auto name = top.text("profile"); !name.empty()) {
      if (!profiles.left.contains(name)) refuse_params(fmt::format("no profile `{}`", name));
      merge(top.left, profiles.table(name).left);
    }
    if (const auto policy = top.text("approval_policy"); !policy.empty())
      presets.policy = policy == "on-failure" ? Policy::on_request : read_policy(policy);
    read_reviewer(top, presets);
    read_sandbox(top, presets);
    top.move("model", session_, "model");
    top.move("model_reasoning_effort", session_, "effort");
    top.move("developer_instructions", session_, "instructions");
    top.move("web_search", session_, "web_search");
    if (auto endpoint = read_provider(top)) {
      presets.settings.endpoints[endpoint_name] = std::move(*endpoint);
      session_["endpoint"] = endpoint_name;
    }
    auto session = read_session_settings(session_, folder_);
    if (session.writable_roots) drop_missing(*session.writable_roots);
    presets.given = layered(std::move(session), presets.given);
    top.name_rest(unused_);
    return std::move(unused_);
  }

 private:
  /// Codex goes on without these, where the engine would refuse every session.
  void drop_missing(std::vector<fs::path>& roots) {
    std::erase_if(roots, [this](const fs::path& root) {
      std::error_code ignored;
      if (fs::is_directory(root, ignored)) return false;
      unused_.push_back(fmt::format("the writable root {} (not a folder)", root.string()));
      return true;
    });
  }

  static void read_reviewer(Table& top, Presets& presets) {
    const auto reviewer = top.text("approvals_reviewer");
    if (reviewer.empty()) return;
    if (reviewer != "user" && reviewer != "auto_review" && reviewer != "guardian_subagent")
      refuse_params("`approvals_reviewer` must be user or auto_review");
    // `--sandbox` wins over the folder.
    if (!presets.given.sandbox) presets.reviews = reviewer != "user";
  }

  void read_sandbox(Table& top, Presets& presets) {
    auto mode = top.text("sandbox_mode");
    // To pass over a profile would give more than the folder allows.
    if (const auto profile = top.text("default_permissions"); profile == ":workspace") {
      mode = "workspace-write";
    } else if (profile == ":read-only" || profile == ":danger-full-access") {
      mode = profile.substr(1);
    } else if (!profile.empty()) {
      refuse_params("`default_permissions` must be :read-only, :workspace or :danger-full-access");
    }
    if (mode == "danger-full-access") {
      session_["sandbox"] = "full-access";
    } else if (mode == "read-only" || mode == "workspace-write") {
      session_["sandbox"] = mode;
    } else if (!mode.empty()) {
      refuse_params("`sandbox_mode` must be read-only, workspace-write or danger-full-access");
    }
    auto workspace = top.table("sandbox_workspace_write");
    const auto network = workspace.take("network_access");
    if (network && !network->is_bool()) refuse_params("`network_access` must be true or false");
    // Without the key, a stored session still loses what an earlier rendering gave it.
    presets.workspace_network =
        network ? network->as_bool()
                : grants_network(layered(presets.settings.session, presets.given));
    workspace.move("writable_roots", session_, "writable_roots");
    workspace.name_rest(unused_);
  }

  /// None where the folder leaves the choice to Drover's default endpoint.
  std::optional<Endpoint> read_provider(Table& top) {
    const auto name = top.text("model_provider");
    auto providers = top.table("model_providers");
    Endpoint endpoint;
    bool uses_openai_auth = true;
    if (name.empty() || name == "openai") {
      endpoint.url = top.text("openai_base_url");
      if (endpoint.url.empty() && !fs::exists(login())) return std::nullopt;
    } else if (providers.left.contains(name)) {
      auto provider = providers.table(name);
      uses_openai_auth = provider.take("requires_openai_auth") == json::value(true);
      endpoint = read_own_provider(provider);
      uses_openai_auth &=
          endpoint.api_key_env.empty() && !endpoint.headers.contains("Authorization");
    } else {
      refuse_params(fmt::format("`model_provider` is `{}`, which `model_providers` lacks", name));
    }
    if (uses_openai_auth && fs::exists(login())) {
      endpoint.login = login();
    } else if (uses_openai_auth) {
      endpoint.api_key_env = "OPENAI_API_KEY";
    }
    if (const auto window = top.take("model_context_window")) {
      if (!window->is_int64() || window->as_int64() <= 0)
        refuse_params("`model_context_window` must be a positive number");
      endpoint.context_window = static_cast<std::size_t>(window->as_int64());
    }
    return endpoint;
  }

  Endpoint read_own_provider(Table& provider) {
    if (const auto api = provider.text("wire_api"); !api.empty() && api != "responses") {
      throw Failure(ErrorCode::unsupported,
                    fmt::format("`{}wire_api` must be `responses`", provider.prefix));
    }
    Endpoint endpoint{provider.text("base_url"), provider.text("env_key"),
                      provider.texts("http_headers")};
    if (endpoint.url.empty()) endpoint.url = "https://api.openai.com/v1";
    for (const auto& [key, value] : provider.texts("query_params")) {
      endpoint.url += endpoint.url.contains('?') ? '&' : '?';
      endpoint.url += escaped(key) + '=' + escaped(value);
    }
    for (const auto& [header, name] : provider.texts("env_http_headers")) {
      if (auto value = variable(name); !value.empty()) endpoint.headers[header] = std::move(value);
    }
    if (const auto token = provider.text("experimental_bearer_token");
        !token.empty() && endpoint.api_key_env.empty())
      endpoint.headers["Authorization"] = "Bearer " + token;
    for (const char* key : {"request_max_retries", "stream_max_retries", "stream_idle_timeout_ms"})
      provider.move(key, session_, fmt::format("config.model_providers.drover.{}", key));
    provider.take("name");
    provider.name_rest(unused_);
    return endpoint;
  }

  fs::path login() const { return folder_ / "auth.json"; }

  fs::path folder_;
  json::object session_;
  std::vector<std::string> unused_;
};

}  // namespace

std::vector<std::string> read_codex_home(const fs::path& folder, Presets& presets) {
  const auto home = fs::absolute(folder);
  if (!fs::is_directory(home))
    refuse_params(fmt::format("--codex-home: {} is not a folder", folder.string()));
  for (const char* name : {"auth.json", "config.toml", ".credentials.json", ".env"})
    presets.settings.hidden.push_back(home / name);

  const auto file = home / "config.toml";
  auto config = fs::exists(file) ? parse_toml(read_file(file, max_config_bytes), file.string())
                                 : json::object();
  try {
    return Reader(home).read(std::move(config), presets);
  } catch (const Failure& failure) {
    throw Failure(failure.error().code, file.string() + ": " + failure.what());
  }
}

}  // namespace drover::acp
