#include <drover/launch/environment.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/secrets.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <climits>
#include <set>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

// clang-format off
constexpr std::array ordinary{
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LANGUAGE", "LC_*",
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO", "NIX_SSL_CERT_FILE",
    "CC", "CXX", "CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH",
    "CUDA_HOME", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "GOROOT", "GOPATH", "GOBIN",
    "GOCACHE", "GOMODCACHE", "JAVA_HOME", "MAVEN_HOME", "GRADLE_HOME", "GRADLE_USER_HOME",
    "ANDROID_HOME", "DOTNET_ROOT", "NVM_DIR", "NODE_PATH", "PNPM_HOME", "VOLTA_HOME", "BUN_INSTALL",
    "PYENV_ROOT", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "RBENV_ROOT", "GEM_HOME", "GEM_PATH",
    "ASDF_DIR", "ASDF_DATA_DIR",
};
// clang-format on

std::set<std::string> key_names(const Settings& settings) {
  std::set<std::string> names{"OPENAI_API_KEY", "CODEX_API_KEY", "DROVER_TOKEN", "DROVER_SECRET"};
  names.insert({settings.cluster.password_env, settings.cluster.token_env});
  for (const auto& entry : settings.server.tenants) names.insert(entry.second.token_env);
  for (const auto& entry : settings.endpoints) names.insert(entry.second.api_key_env);
  for (const auto& entry : settings.session.mcp_servers.value_or(McpServers{}))
    names.insert(entry.second.bearer_token_env);
  return names;
}

/// `rest` in the folder that the variable `name` gives, or in its default below `HOME`. Empty when
/// there is neither.
fs::path user_path(const Environment& environment, std::string_view name,
                   std::string_view below_home, std::string_view rest) {
  if (const fs::path folder = variable(environment, name); folder.is_absolute())
    return folder / rest;
  const fs::path home = variable(environment, "HOME");
  return home.is_absolute() ? home / below_home / rest : fs::path();
}

fs::path settled(const fs::path& path) {
  auto canonical = fs::weakly_canonical(fs::absolute(path));
  return canonical.has_filename() ? canonical : canonical.parent_path();
}

}  // namespace

std::string variable(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? std::string() : found->second;
}

fs::path default_state_dir(const Environment& environment) {
  return user_path(environment, "XDG_STATE_HOME", ".local/state", "drover");
}

fs::path default_config_file(const Environment& environment) {
  return user_path(environment, "XDG_CONFIG_HOME", ".config", "drover/config.toml");
}

fs::path default_worktree_dir(const Environment& environment) {
  return user_path(environment, "XDG_DATA_HOME", ".local/share", "drover-worktrees");
}

fs::path default_login(const Environment& environment) {
  return user_path(environment, "CODEX_HOME", ".codex", "auth.json");
}

Settings with_folders(Settings settings, const Environment& environment) {
  const auto choose = [](fs::path& folder, const fs::path& usual, std::string_view key) {
    if (folder.empty() && usual.empty()) {
      throw Failure(ErrorCode::invalid_input, fmt::format("set HOME, or the setting `{}`", key));
    }
    folder = settled(folder.empty() ? usual : folder);
  };
  choose(settings.state_dir, default_state_dir(environment), "state_dir");
  choose(settings.data_dir, user_path(environment, "XDG_DATA_HOME", ".local/share", "drover-codex"),
         "data_dir");
  if (const auto kept = settings.state_dir / "sqlite_dir";
      settings.sqlite_dir.empty() && fs::exists(kept)) {
    settings.sqlite_dir = read_file(kept, PATH_MAX);
  }
  if (!settings.sqlite_dir.empty()) settings.sqlite_dir = settled(settings.sqlite_dir);
  for (auto& project : settings.trusted_projects) project = settled(project);
  if (!settings.codex.path.empty()) settings.codex.path = fs::absolute(settings.codex.path);
  return settings;
}

std::vector<std::string> keys_in(const Environment& environment, const Settings& settings) {
  std::vector<std::string> keys;
  for (const auto& name : key_names(settings)) {
    if (const auto key = variable(environment, name); !key.empty()) keys.emplace_back(trim(key));
  }
  return keys;
}

Environment visible_environment(const Environment& environment, const Settings& settings) {
  const auto hidden_names = key_names(settings);
  Secrets keys;
  for (const auto& key : keys_in(environment, settings)) keys.add(key);
  const auto proxies = proxy_variables(environment);

  Environment visible;
  for (const auto& entry : environment) {
    const auto matches = [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), entry.first.c_str(), 0) == 0;
    };
    auto value = entry.second;
    const bool plain_proxy = proxies.contains(entry.first) && !value.contains('@');
    const bool wanted = plain_proxy || std::ranges::any_of(ordinary, matches) ||
                        std::ranges::any_of(settings.pass_env, matches);
    if (wanted && !hidden_names.contains(entry.first) && !keys.redact(value)) visible.insert(entry);
  }
  return visible;
}

Environment passed_environment(const Environment& environment, const Settings& settings) {
  auto passed = visible_environment(environment, settings);
  std::erase_if(passed, [&](const auto& entry) {
    return std::ranges::none_of(settings.pass_env, [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), entry.first.c_str(), 0) == 0;
    });
  });
  return passed;
}

Environment without_keys(Environment environment, const Settings& settings) {
  for (const auto& name : key_names(settings)) environment.erase(name);
  return environment;
}

Environment codex_environment(Environment given, const Settings& settings) {
  constexpr std::array guarded{"*_PROXY",  "SSL_*", "CODEX_*",      "OPENAI_*",
                               "KEEPER_*", "LD_*",  "NODE_OPTIONS", "BASH_ENV"};
  const auto is_guarded = [&](const auto& entry) {
    return std::ranges::any_of(guarded, [&](const char* pattern) {
      return fnmatch(pattern, entry.first.c_str(), FNM_CASEFOLD) == 0;
    });
  };
  std::erase_if(given, is_guarded);
  std::ranges::copy_if(settings.session.env, std::inserter(given, given.end()), is_guarded);
  return given;
}

Environment proxy_variables(const Environment& environment) {
  Environment proxies;
  for (const auto& entry : environment) {
    const auto name = lowercase(entry.first);
    const bool is_proxy =
        name == "http_proxy" || name == "https_proxy" || name == "all_proxy" || name == "no_proxy";
    if (is_proxy && !entry.second.empty()) proxies.insert(entry);
  }
  return proxies;
}

}  // namespace drover::launch
