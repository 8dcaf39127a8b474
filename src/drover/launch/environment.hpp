#pragma once

#include <drover/messages/settings.hpp>

namespace drover::launch {

/// The variable's value; empty if it is unset.
std::string variable(const Environment& environment, std::string_view name);

std::filesystem::path default_state_dir(const Environment& environment);
std::filesystem::path default_config_file(const Environment& environment);
std::filesystem::path default_worktree_dir(const Environment& environment);

/// Holds a folder for each worktree, of the same name: see `worktrees/record.hpp`.
inline std::filesystem::path worktree_records(const Settings& settings) {
  return settings.state_dir / "worktrees";
}

/// The `auth.json` that `codex login` writes.
std::filesystem::path default_login(const Environment& environment);

/// `settings` with its folders chosen and its paths canonical.
Settings with_folders(Settings settings, const Environment& environment);

/// The values of every variable that holds a key for `settings`.
std::vector<std::string> keys_in(const Environment& environment, const Settings& settings);

/// What commands see of Drover's environment: the ordinary variables and `pass_env`, never a key.
Environment visible_environment(const Environment& environment, const Settings& settings);

/// The part of that which `pass_env` names.
Environment passed_environment(const Environment& environment, const Settings& settings);

/// For a program of the operator's that needs the rest, such as `ssh`.
Environment without_keys(Environment environment, const Settings& settings);

/// What Codex itself gets of a session's `env`. Only the operator's own values can change where
/// its requests go, whom it trusts or what it loads.
Environment codex_environment(Environment given, const Settings& settings);

/// The proxy settings, which may hold passwords.
Environment proxy_variables(const Environment& environment);

}  // namespace drover::launch
