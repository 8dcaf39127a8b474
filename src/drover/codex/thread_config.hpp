#pragma once

// Settings as Codex spells them.

#include <drover/codex/wire.hpp>
#include <drover/messages/ids.hpp>
#include <drover/messages/secrets.hpp>
#include <drover/messages/settings.hpp>

#include <set>

namespace drover::codex {

/// Where model requests go.
struct Provider {
  std::string base_url;  ///< With no query. May be empty for a login.
  std::map<std::string, std::string> query;
  std::string key;
  Endpoint endpoint;
  std::string name{};  ///< The endpoint's.
};

/// A session's settings with nothing left to choose.
struct Choices {
  SessionSettings given;
  std::filesystem::path cwd;  ///< Canonical.
  Sandbox sandbox = Sandbox::workspace_write;
  History history = History::native;
  Provider provider;
  std::vector<Provider> pool;      ///< Empty, or all that `provider` may be.
  bool has_used_provider = false;  ///< The session's history was made with it.
  Secrets secrets;                 ///< The engine's, and the session's own.
  bool is_local = true;            ///< Its launcher is of that kind.
  bool far_workspace = false;      ///< `cwd` is not a folder of this machine.
};

bool uses_relay(const SessionSettings& settings);

/// The tools as Codex and MCP list them.
RawJson tool_catalog(const std::vector<Tool>& tools);

/// Where a sandbox differs from Codex's own.
struct Confinement {
  std::set<std::filesystem::path> hidden;
  std::set<std::filesystem::path> read_only;
  std::set<std::filesystem::path> writable;
};

/// What the machine adds to a session's choices.
struct Surroundings {
  SessionId session;
  Environment command_environment;
  Confinement confinement;
  std::map<std::filesystem::path, bool> trusted;  ///< For the working folder and all above it.
  std::string instructions;                       ///< The session's own, and the project's.
  bool has_verbosity = false;                     ///< Of its model, if it sets one.
  std::optional<McpServer> relay{};
};

Request start_thread(const Choices& choices, const Surroundings& surroundings);

/// Codex forgets a thread's settings, so this carries all of them again.
Request resume_thread(const Choices& choices, const Surroundings& surroundings,
                      std::string_view thread);

/// A digest of the settings that a thread keeps from its start. A change needs a new thread.
std::string shape_of(const Choices& choices, const Surroundings& surroundings);

/// A digest of all that `choices` tells Codex. A change needs the thread to be opened again.
std::string fingerprint_of(const Choices& choices);

inline constexpr const char* session_variable = "DROVER_SESSION";

/// Entries of the environment that mark the processes of a session, and of a thread.
std::string session_mark(const SessionId& session);
std::string thread_mark(std::string_view thread);

/// The length in bytes past which the model sees only a part of a host tool's result.
std::size_t tool_output_limit(const SessionSettings& settings);

/// Whether `config` can make Codex start programs or contact hosts of its own.
bool reaches_out(const SessionSettings& settings);

/// A home's settings, and the same as its `config.toml`. They hold no secret and nothing of any one
/// session.
RawJson home_settings(bool login, std::string_view login_url);
std::string home_config(bool login, std::string_view login_url);

}  // namespace drover::codex
