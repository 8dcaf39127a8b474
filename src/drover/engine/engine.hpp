#pragma once

#include <drover/messages/endpoint_info.hpp>
#include <drover/messages/event.hpp>
#include <drover/messages/model.hpp>
#include <drover/messages/prompt.hpp>
#include <drover/messages/session_info.hpp>
#include <drover/messages/settings.hpp>
#include <drover/messages/shell_command.hpp>
#include <drover/messages/transcript.hpp>

#include <future>
#include <memory>

namespace drover {

class Gateway;

/// Gets events in order, one call at a time, on a worker thread. It may block, which delays no one
/// else, and may use its `Session`. What it throws is logged.
using EventCallback = std::function<void(const Event&)>;

/// The events that a callback wants, such as `{Notice::type}`; all of them if it is empty. Leaving
/// out deltas saves waking a thread for each.
using EventTypes = std::vector<std::string_view>;

/// The user's `$XDG_CONFIG_HOME/drover/config.toml`, if there is one.
Settings load_settings();
Settings load_settings(const std::filesystem::path& config_file);

/// One conversation. Any thread may use it. Destroying it closes it.
class Session {
 public:
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  const std::string& id() const;

  /// Queues a turn. The future always gets an outcome, once `on_event` has seen the last of the
  /// turn's events; a prompt that is refused gives a failed one.
  std::future<TurnFinished> submit(Prompt prompt, EventCallback on_event = {},
                                   EventTypes types = {});
  std::future<TurnFinished> submit(std::string text, EventCallback on_event = {});

  /// Queues a turn that compacts the conversation. Its `text` is the summary, and is empty where
  /// the provider compacts opaquely.
  std::future<TurnFinished> compact();

  /// Adds an input to the running turn. The future throws `Failure` if none runs, or if `id` is
  /// that of another input; a repeat gets the latest receipt.
  std::future<InputReceipt> steer(std::string id, Prompt prompt);

  /// The turns that it had when it was opened. Those with no `status` go on by themselves.
  const std::vector<TurnInfo>& earlier_turns() const;

  /// As `submit`, for one of those: its events from the first, and its outcome.
  std::future<TurnFinished> join(const TurnInfo& turn, EventCallback on_event = {},
                                 EventTypes types = {});

  /// Gives `on_event` every event behind `after`, stored or still to come, until the session is
  /// closed. The future is ready when it has seen them all.
  std::future<void> follow(std::uint64_t after, EventCallback on_event);

  /// The `seq` at which the events from before it was opened end.
  std::uint64_t opened_at() const;

  /// Interrupts the running turn and those that wait, and ends every process that the session has
  /// started. The future is ready once that is so, or throws `cancel_unconfirmed`.
  std::future<void> cancel();

  /// Lays `settings` over the session's, from its next turn on. Throws as `Engine::open` does.
  void update(SessionSettings settings);
  void set_tools(std::vector<Tool> tools);

  /// Opens its thread ahead of the next turn, or gives up its process until then.
  std::future<void> wake();
  std::future<void> stop();

  /// Runs a command of yours, such as a check, in its folder and sandbox. The future throws
  /// `Failure` if it cannot be started.
  std::future<ShellOutcome> run(ShellCommand command);

  /// Answers a `tool.call` whose `host` is true. The future throws `Failure` for an unknown call,
  /// or for one that has another answer.
  std::future<ToolReceipt> answer_tool(std::string call, ToolAnswer answer);

  /// Answers an `approval.requested` whose `asks` is true; a form's answers are its `content`. The
  /// future throws `Failure` for an unknown approval, or for one that has another decision.
  std::future<void> answer_approval(std::string approval, Decision decision,
                                    RawJson content = {"{}"});

  /// Interrupts its turns, releases its thread, and waits until another owner could open it.
  void close();

 private:
  friend class Engine;
  struct State;
  explicit Session(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

/// Runs Codex sessions. Any thread may use it. It shuts down, and waits for Codex to exit, when it
/// and its sessions are gone; that must not happen inside a callback or a tool.
class Engine {
 public:
  /// Throws `Failure` if the state folder cannot be used. With a `gateway`, sessions run wherever
  /// that sends them, and there their settings are checked and Codex is installed.
  explicit Engine(Settings settings = load_settings(), std::shared_ptr<Gateway> gateway = {});

  /// Creates the session `id` or continues it; an empty id gets a new one. Throws `Failure` for
  /// settings that cannot work, and with `session_busy` while it has another owner.
  Session open(const std::string& id = {}, SessionSettings settings = {});

  // These need no open session, block, and throw `Failure`. `messages/commands.hpp` has the
  // details.

  /// The sessions with unfinished turns that `open` would take up.
  std::vector<std::string> unfinished() const;

  /// Up to `limit` sessions whose ids follow `after`.
  std::vector<SessionInfo> list(const std::string& after = {}, std::size_t limit = 1000) const;
  SessionInfo describe(const std::string& id) const;

  /// Some of the stored events behind `after`; none at the end.
  std::vector<Event> events(const std::string& id, std::uint64_t after) const;

  Transcript export_history(const std::string& id) const;
  RawJson patch(const std::string& id) const;

  /// These two give the new session's id, and leave it closed.
  std::string import_history(const std::string& id, Transcript messages,
                             SessionSettings settings = {});
  std::string fork(const std::string& id, const std::string& new_id = {},
                   const std::string& turn = {});

  /// As `Session::cancel`, whichever process has the session, or none.
  void cancel(const std::string& id);
  void destroy(const std::string& id);

  /// Destroys the sessions that have not been used for `age`, and gives their number.
  std::size_t prune(Duration age);

  /// Throws what `open` would for a new session with these settings.
  void check(const SessionSettings& settings) const;

  /// The catalog of its Codex, with the default model first.
  std::vector<Model> models() const;

  /// The pauses, limits and quotas of the endpoints that turns have asked for.
  std::vector<EndpointInfo> endpoints() const;

  /// Installs Codex now, if the first turn would have to.
  void prepare() const;

 private:
  friend class Session;
  struct State;
  std::shared_ptr<State> state_;
};

/// Installs a pinned Codex, the one that `settings` names, unless it is there. Gives its binary.
/// Without a `tarball`, it is fetched with `npm pack`. An empty `platform` is this machine's.
std::filesystem::path install_codex(const Settings& settings, const std::string& platform = {},
                                    const std::filesystem::path& tarball = {});

}  // namespace drover
