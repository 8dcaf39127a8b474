#pragma once

#include <drover/codex/thread_config.hpp>
#include <drover/io/process.hpp>
#include <drover/launch/spares.hpp>
#include <drover/messages/ids.hpp>
#include <drover/messages/model.hpp>

namespace drover::launch {

class ExecHome;

/// All that sets one Codex process apart from another. Sessions share one only if theirs are equal.
struct HostSpec {
  std::string home;  ///< A folder's name; that of a session without a group is its own.
  bool shared = false;
  std::filesystem::path login;
  std::string url;
  Environment environment;        ///< The session's `env`.
  bool reaches_out = false;       ///< Codex may start other programs and contact other hosts.
  std::filesystem::path catalog;  ///< The models that it is pinned to, if any.
  bool has_own_servers = false;   ///< Its sessions have typed MCP servers.
  std::string cell;     ///< Keeps sessions that may have crashed a process apart from the others.
  bool upkeep = false;  ///< It only deletes threads, and leaves the home's settings as they are.

  Backend backend = Backend::app_server;
  std::string endpoint{};  ///< Codex reports a quota without saying whose it is.

  // For a launcher other than `local`.
  std::string launcher{};
  std::vector<std::filesystem::path> folders{};  ///< The workspace, then the writable roots.
  bool writes = false;                           ///< To those.
  std::string relay_url{};

  friend auto operator<=>(const HostSpec&, const HostSpec&) = default;
};

struct ThreadPlan {
  HostSpec host;
  codex::Surroundings surroundings;
  std::optional<SpareInputs> spare{};  ///< If the session needs a new home.
};

/// What actors need from this machine in order to run Codex. Calls may block, may overlap, and
/// throw on failure.
class Provisioner {
 public:
  virtual ~Provisioner() = default;

  /// Installs Codex and makes its kit, which the other calls do on first need.
  virtual void ready() = 0;

  /// Looks at the workspace as it is now.
  virtual ThreadPlan plan(const SessionId& session, const codex::Choices& choices) = 0;

  /// Readies the host's home, and gives the command that starts it.
  virtual io::Command prepare(const HostSpec& host) = 0;

  /// The same for a host that runs `codex exec`.
  virtual std::shared_ptr<ExecHome> prepare_exec(const HostSpec& host) = 0;

  /// For a command of the caller's in the place where such a host runs: see `shell.hpp`. Its two
  /// arguments are Codex and the shell there. Nothing if the launcher is `local`.
  virtual std::optional<io::Command> prepare_far_shell(const HostSpec& /*host*/) { return {}; }

  /// Finishes with a host that has answered `initialize`.
  virtual void adopt(const HostSpec& host) = 0;

  /// Throws `unsupported` if Codex gives no catalog.
  virtual const std::vector<Model>& models() = 0;

  /// How to run a host tool's command. It does not block once a thread has been planned.
  virtual io::Command tool_command(const SessionId& session, const codex::Choices& choices,
                                   const Tool& tool) = 0;

  /// Sets whether `command` may leave the sandbox, once: see `grant.hpp`.
  virtual void grant(const SessionId& session, const codex::Choices& choices,
                     const std::string& thread, const std::string& command, bool granted) = 0;

  /// Rules out our own tuning as the cause of a failed connection.
  virtual void connection_lost(const codex::Provider& provider) = 0;

  virtual bool is_reachable(const codex::Provider& provider, Duration deadline) = 0;
};

/// `settings` must have its folders chosen.
std::unique_ptr<Provisioner> local_provisioner(Settings settings, Environment environment);

std::optional<Error> version_mismatch(const CodexSettings& wanted, std::string_view version);

/// Throws unless `settings` choose a Codex that is there or can be installed.
void check_codex(const Settings& settings);

}  // namespace drover::launch
