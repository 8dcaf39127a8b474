#pragma once

#include <drover/codex/thread_config.hpp>
#include <drover/launch/kit.hpp>
#include <drover/messages/ids.hpp>

namespace drover::launch {

/// The group whose home and processes the session shares. `codex exec` shares none.
std::optional<std::string> shared_group(const SessionSettings& settings);

/// Nor does a session behind a launcher, which keeps it from all others.
std::optional<std::string> shared_group(const codex::Choices& choices);

/// That of a session without a group is its own. Each login, launcher and tenant has other ones.
std::string home_name(const SessionId& session, const codex::Choices& choices);

bool is_own_home(const SessionId& session, std::string_view name);

/// Begins the name of a home that was made before its session. A running Codex cannot be moved, so
/// that home keeps its name, and the session's own is a link to it.
inline constexpr std::string_view warm_prefix = "warm-";

/// Behind such a link, so that Codex knows a home by one path all its life.
Home home_at(const Settings& settings, const std::string& name);

bool home_exists(const Settings& settings, const std::string& name);

/// Throws if `own` exists.
void link_home(const Settings& settings, const std::string& own, const std::string& warm);

/// These two also reach a home that lies behind a launcher.
void remove_home(const Settings& settings, const std::string& name);

/// Nothing if the file is gone.
std::optional<std::string> read_rollout(const Settings& settings, const std::string& home,
                                        const std::string& path);

/// A rollout's path, as Codex gives it, from its home: the state folder may be moved.
std::string path_in_home(const std::string& path, const std::string& name);

/// Removes the session's own homes: the usual one, and those among `names`.
void remove_homes(const Settings& settings, const SessionId& session, std::set<std::string> names);

}  // namespace drover::launch
