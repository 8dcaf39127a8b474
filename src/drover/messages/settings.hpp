#pragma once

#include <drover/messages/budget.hpp>
#include <drover/messages/cluster_settings.hpp>
#include <drover/messages/tools.hpp>

#include <filesystem>
#include <memory>

namespace drover {

namespace launch {
class Launcher;
}

enum class Sandbox : std::uint8_t { read_only, workspace_write, full_access, external };
constexpr auto names_of(Sandbox /*tag*/) {
  return std::to_array<std::string_view>(
      {"read-only", "workspace-write", "full-access", "external"});
}

constexpr bool is_confined(Sandbox sandbox) {
  return sandbox == Sandbox::read_only || sandbox == Sandbox::workspace_write;
}

/// Who keeps the conversation: Codex's thread on disk, or the journal for an ephemeral thread.
enum class History : std::uint8_t { native, journal };
constexpr auto names_of(History /*tag*/) {
  return std::to_array<std::string_view>({"native", "journal"});
}

/// What happens when Codex no longer has a session's thread.
enum class Resume : std::uint8_t { rebuild, strict };
constexpr auto names_of(Resume /*tag*/) {
  return std::to_array<std::string_view>({"rebuild", "strict"});
}

/// What happens to a turn when Codex or Drover dies during it.
enum class Recovery : std::uint8_t { go_on, fail };
constexpr auto names_of(Recovery /*tag*/) {
  return std::to_array<std::string_view>({"continue", "fail"});
}

/// A policy level that stands for a sandbox.
enum class Git : std::uint8_t { none, read, commit, push };
constexpr auto names_of(Git /*tag*/) {
  return std::to_array<std::string_view>({"none", "read", "commit", "push"});
}

enum class Filesystem : std::uint8_t { read_write, read_only };
constexpr auto names_of(Filesystem /*tag*/) {
  return std::to_array<std::string_view>({"read-write", "read-only"});
}

enum class WebSearch : std::uint8_t { disabled, cached, live };
constexpr auto names_of(WebSearch /*tag*/) {
  return std::to_array<std::string_view>({"disabled", "cached", "live"});
}

enum class Verbosity : std::uint8_t { low, medium, high };
constexpr auto names_of(Verbosity /*tag*/) {
  return std::to_array<std::string_view>({"low", "medium", "high"});
}

/// Where commands and patches run.
enum class Execution : std::uint8_t { local, none };
constexpr auto names_of(Execution /*tag*/) {
  return std::to_array<std::string_view>({"local", "none"});
}

/// How Codex is run: as a server that holds the thread, or as one `codex exec` for each prompt.
enum class Backend : std::uint8_t { app_server, exec };
constexpr auto names_of(Backend /*tag*/) {
  return std::to_array<std::string_view>({"app-server", "exec"});
}

/// What is unset comes from the session's earlier settings, then from `Settings::session`.
struct SessionSettings {
  std::optional<std::string> model{};
  std::optional<std::string> endpoint{};
  std::optional<std::filesystem::path> cwd{};
  std::optional<std::string> instructions{};
  std::optional<std::string> effort{};
  std::optional<Sandbox> sandbox{};
  std::optional<bool> network{};
  std::optional<std::vector<std::filesystem::path>> writable_roots{};
  /// Sessions that name the same group may share a Codex process, and must trust each other.
  std::optional<std::string> group{};
  std::optional<History> history{};
  std::optional<Resume> resume{};
  std::optional<Recovery> recovery{};
  std::optional<Git> git{};                ///< Counts where `sandbox` and `network` are unset.
  std::optional<Filesystem> filesystem{};  ///< A boundary: `read_only` wins over any sandbox.
  std::optional<WebSearch> web_search{};
  std::optional<bool> subagents{};
  std::optional<bool> code_mode{};
  std::optional<Verbosity> verbosity{};
  std::optional<Execution> environment{};
  std::optional<Approvals> approvals{};
  std::optional<Backend> backend{};
  std::optional<ToolTransport> tool_transport{};
  std::optional<std::size_t> tool_rounds{};        ///< Of fenced calls, in one turn.
  std::optional<std::size_t> tool_output_bytes{};  ///< Past it, the model sees a part of a result.
  std::optional<std::int64_t>
      priority{};  ///< Among a tenant's turns that wait, the highest is next.
  std::optional<Budget> budget{};
  std::optional<std::string> batch{};     ///< Sessions that name the same one share `budget.batch`.
  std::optional<std::string> launcher{};  ///< Where its Codex runs.
  /// On a cluster, a git URL that its worker checks out, at `revision`, instead of using `cwd`.
  std::optional<std::string> repository{};
  std::optional<std::string> revision{};

  // These may hold secrets or code, so the journal does not keep them.
  RawJson config{"{}"};  ///< More Codex settings, nested or by dotted key.
  Environment env{};
  std::vector<Tool> tools{};
  std::optional<McpServers> mcp_servers{};  ///< If set, there are no others.

  // These say what the caller does, so the journal does not keep them either.
  /// If not, ask means deny. By default it does if the settings have `approvals`, or `ask`
  /// anywhere.
  std::optional<bool> answers_approvals{};
  bool answers_questions = false;           ///< The model's forms, and MCP servers' elicitations.
  bool may_escalate = true;                 ///< If not, no yes lets a call leave the sandbox.
  std::optional<bool> escalates_network{};  ///< An escalated command also gets the network.
  std::optional<Reviewer> reviewer{};       ///< See `reviewer_of`.
  bool waits_for_quota =
      true;  ///< If not, one that is exhausted with no reset time fails the turn.

  /// Whatever the caller wants kept with the session. It comes back in `SessionInfo`.
  std::optional<RawJson> memo{};
};

/// A Responses API server, a `codex login`, or a pool of those.
struct Endpoint {
  std::string url{};
  std::string api_key_env{};
  std::map<std::string, std::string, std::less<>> headers{};
  std::optional<std::string> effort{};
  std::optional<std::size_t> context_window{};
  std::filesystem::path login{};    ///< A Codex `auth.json`.
  std::vector<std::string> pool{};  ///< Other endpoints, of which each session uses one at a time.
  std::optional<std::size_t> running_turns{};  ///< At once.
};

inline constexpr std::string_view default_endpoint = "default";

enum class LauncherKind : std::uint8_t { local, bubblewrap, container, command };
constexpr auto names_of(LauncherKind /*tag*/) {
  return std::to_array<std::string_view>({"local", "bubblewrap", "container", "command"});
}

/// What a container has at a session's `cwd`: that folder, or a volume of the session's own.
enum class Workspace : std::uint8_t { folder, volume };
constexpr auto names_of(Workspace /*tag*/) {
  return std::to_array<std::string_view>({"folder", "volume"});
}

/// Where Codex runs. docs/launchers.md says which kind takes which.
struct LauncherSettings {
  std::optional<LauncherKind> kind{};
  /// A prefix that carries stdio to another place; else the program, such as `podman`.
  std::vector<std::string> command{};
  std::vector<std::string> options{};           ///< More for `bwrap`, or for `run`.
  std::vector<std::filesystem::path> mounts{};  ///< More folders to see, read-only.
  std::string folder{};                         ///< For Codex and its homes on the far side.
  Duration silence = std::chrono::seconds(30);  ///< After it, each side takes the other for lost.

  std::string image{};
  Workspace workspace = Workspace::folder;
  std::string network{};
  std::size_t processes = 512;
  double cpus = 2;
  std::size_t memory_mib = 2048;
  std::size_t tmp_mib = 128;

  std::shared_ptr<launch::Launcher> own{};  ///< Yours, instead of a `kind`.
};

inline constexpr std::string_view default_launcher = "local";

struct CodexSettings {
  std::filesystem::path path{};  ///< A binary to use instead of an installed one.
  std::string version = "0.177.4";
  /// When set, any other version is an error. `true` stands for `version`.
  std::string require_version{};
};

struct Limits {
  std::size_t line_bytes = 80U << 20U;  ///< One message from Codex.
  std::size_t sessions_per_host = 512;  ///< At once, in one shared process.
  std::size_t threads_per_host = 2048;  ///< In the life of one shared process.
  std::size_t queued_turns = 1024;      ///< In one session.
  std::size_t recoveries = 5;           ///< Of one turn.
  std::size_t host_memory_mib = 4096;   ///< Past it, a process is replaced between turns.
  std::size_t spares = 4;               ///< Processes that are started ahead of their sessions.
  std::size_t free_memory_mib = 512;    ///< With less, turns that need a new thread wait.
  std::optional<std::size_t> running_turns{};  ///< At once.
  std::optional<std::size_t> running_turns_per_tenant{};
};

struct Timeouts {
  Duration request = std::chrono::seconds(60);      ///< For Codex to answer a request.
  Duration unreachable = std::chrono::seconds(36);  ///< For a silent endpoint to prove it is there.
  Duration stall = std::chrono::minutes(10);        ///< For any progress while no tool runs.
  Duration interrupt = std::chrono::seconds(10);    ///< For Codex to confirm a cancel.
  Duration tool = std::chrono::hours(1);            ///< For a host tool's answer.
  Duration park =
      std::chrono::minutes(10);  ///< For a turn to keep its process while it waits for an approval.
  Duration idle = std::chrono::minutes(10);    ///< For a session to keep its process with no turn.
  Duration host_age = std::chrono::hours(6);   ///< Past it, a process is replaced between turns.
  Duration paused = std::chrono::minutes(10);  ///< For an endpoint to stop refusing requests.
  Duration reset = std::chrono::hours(6);      ///< The same, where it has said when it will.
};

/// What a request to the server may do only if the operator allows it.
enum class Liberty : std::uint8_t { config, env, stdio_mcp, network, escalation };
constexpr auto names_of(Liberty /*tag*/) {
  return std::to_array<std::string_view>({"config", "env", "stdio-mcp", "network", "escalation"});
}

struct Tenant {
  std::string token_env{};
  std::vector<std::filesystem::path> workspace_roots{};  ///< Instead of the server's.
  std::optional<std::size_t> running_turns{};  ///< Instead of `Limits::running_turns_per_tenant`.
  Caps budget{};
  std::optional<Duration>
      budget_period{};  ///< It starts afresh so often, counted from 1970 in UTC.
};

struct ServerSettings {
  std::string listen = "127.0.0.1:7411";
  std::filesystem::path tls_certificate{};
  std::filesystem::path tls_key{};
  bool plain_http = false;  ///< Beyond loopback.
  std::vector<std::string> hosts{};
  std::vector<std::string> origins{};
  std::string sandbox_id{};  ///< If set, the token derives from it and `DROVER_SECRET`.
  std::map<std::string, Tenant, std::less<>> tenants{};

  // What a request may choose.
  std::vector<std::filesystem::path> workspace_roots{};
  std::optional<Sandbox> max_sandbox{};
  std::optional<std::vector<std::string>> endpoints{};
  std::vector<Liberty> allow{};
  std::vector<std::string> launchers{};     ///< Beside the default one.
  std::vector<std::string> repositories{};  ///< URLs, or their beginnings if they end in `/`.

  std::size_t max_connections = 16384;
  std::size_t max_body_bytes = 64U << 20U;
  std::size_t max_sessions = 20000;              ///< Open at once.
  std::size_t max_turns = 100000;                ///< Unfinished at once.
  Duration patience = std::chrono::seconds(10);  ///< For a request's head, or more of its body.
  Duration drain = std::chrono::seconds(20);
  std::optional<Duration> idle_exit{};
};

/// What only the operator chooses. Empty paths take the user's XDG folders.
struct Settings {
  std::filesystem::path state_dir{};
  /// For Codex's databases, on a local disk, when `state_dir` is a mount that cannot hold them.
  std::filesystem::path sqlite_dir{};
  std::filesystem::path data_dir{};     ///< Where Codex is installed.
  std::filesystem::path config_file{};  ///< Where these came from; hidden from commands.
  std::map<std::string, Endpoint, std::less<>> endpoints{};
  std::map<std::string, Price, std::less<>> prices{};  ///< By model; `*` stands for any other.
  std::vector<std::filesystem::path>
      hidden{};  ///< More files and folders that commands cannot see.
  std::vector<std::string> pass_env{};
  std::vector<std::filesystem::path> trusted_projects{};
  CodexSettings codex{};
  Limits limits{};
  Timeouts timeouts{};
  SessionSettings session{};
  ServerSettings server{};
  /// Sessions that have not been used for so many days are destroyed.
  std::optional<std::size_t> retention_days{};
  /// Only an engine with the same owner takes up the turns that this one leaves unfinished. By
  /// default it is the program's name. With an empty one, such turns fail.
  std::optional<std::string> owner{};
  /// When set, every endpoint is this scripted model, which gets no key.
  std::string offline_url{};
  std::map<std::string, LauncherSettings, std::less<>> launchers{};
  ClusterSettings cluster{};
};

/// What `sandbox`, `git` and `filesystem` come to.
Sandbox sandbox_of(const SessionSettings& settings);

/// Whether commands in a sandbox may use the network.
bool grants_network(const SessionSettings& settings);

/// `top`, with what it leaves unset taken from `base`. A tool replaces one of the same name.
SessionSettings layered(SessionSettings base, const SessionSettings& top);

}  // namespace drover
