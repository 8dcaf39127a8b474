#pragma once

// The launchers that settings can name.

#include <drover/launch/launcher.hpp>

namespace drover::launch {

/// Where `bubblewrap` and `container` show a home's files, which is also `$HOME` there.
inline constexpr std::string_view cell_home = "/drover/home";

/// Throws `invalid_input` if there is none of that name, or its settings do not fit its kind.
LauncherSettings find_launcher(const Settings& settings, std::string_view name);

/// Null for the kind `local`. It starts nothing, and `settings` must outlive it.
std::shared_ptr<Launcher> make_launcher(const Settings& settings, std::string_view name);

inline std::string launcher_of(const SessionSettings& session) {
  return session.launcher.value_or(std::string(default_launcher));
}

/// Whether the session's `cwd` names a folder of another place than this machine.
bool has_far_workspace(const Settings& settings, const SessionSettings& session);

/// The one spelling of a folder there, with no regard for this machine's links.
std::filesystem::path far_spelling(const std::filesystem::path& folder);

std::shared_ptr<Launcher> bubblewrap_launcher(const Settings& settings, LauncherSettings given);
std::shared_ptr<Launcher> container_launcher(const Settings& settings, std::string_view name,
                                             LauncherSettings given);

}  // namespace drover::launch
