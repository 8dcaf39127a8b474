#pragma once

// What the engine can be asked. Each command is answered exactly once, with a `Result` of its
// `Reply`. One that needs an open session fails with `not_found` for any other.

#include <drover/messages/endpoint_info.hpp>
#include <drover/messages/event.hpp>
#include <drover/messages/model.hpp>
#include <drover/messages/prompt.hpp>
#include <drover/messages/session_info.hpp>
#include <drover/messages/settings.hpp>
#include <drover/messages/shell_command.hpp>
#include <drover/messages/transcript.hpp>

#include <memory>

namespace drover {

// -- Open sessions -------------------------------------------------------------------------------

struct SessionOpened {
  SessionId session;
  std::uint64_t last_seq = 0;     ///< Where the events of its earlier owners end.
  std::vector<TurnInfo> turns{};  ///< Those that it had before.
};

/// Creates a session or continues it; an empty id gets a new one. Its unfinished turns go on;
/// otherwise no process starts yet.
/// Fails with `session_busy` while another owner has it, `invalid_input` or `unsupported`.
struct OpenSession {
  using Reply = SessionOpened;
  SessionId session{};
  SessionSettings settings{};
};

struct TurnAccepted {
  TurnId turn;
  std::uint64_t seq = 0;  ///< Of its `turn.queued`.
  bool repeated = false;  ///< The session had it already.
};

/// Queues a turn, and answers once the journal holds it.
/// An empty `turn` gets an id; a repeat of one queues nothing. Fails with `conflict` if the id is
/// that of another turn, `invalid_input`, `unsupported`, `limit_exceeded`, `overloaded`,
/// `storage_error` or `closed`.
struct SubmitTurn {
  using Reply = TurnAccepted;
  SessionId session;
  Prompt prompt;
  TurnId turn{};
};

/// Queues a turn that compacts the conversation. Its `text` is the summary; it is empty where the
/// provider compacts opaquely.
struct CompactSession {
  using Reply = TurnAccepted;
  SessionId session;
  TurnId turn{};
};

/// Adds an input to the running turn, which must be `turn` unless that is empty. It is answered
/// with the first receipt, and a repeat with the latest. Fails with `not_found` if no such turn
/// runs, or `conflict` if the id is that of another input.
struct SteerTurn {
  using Reply = InputReceipt;
  SessionId session;
  std::string id;
  Prompt prompt;
  TurnId turn{};
};

/// Interrupts a running or queued turn. If `turn` is empty it interrupts all, and the session may
/// be another process's or nobody's. Unless it names a turn that is not running, it also ends all
/// that the session has started, and is answered once that is so, or with `cancel_unconfirmed`.
struct CancelTurn {
  using Reply = Done;
  SessionId session;
  TurnId turn{};
};

/// Lays `settings` over the session's, from its next turn on. With `replace_tools`, its tools are
/// only those given here. Fails as `OpenSession` does, and then changes nothing.
struct UpdateSession {
  using Reply = Done;
  SessionId session;
  SessionSettings settings;
  bool replace_tools = false;
};

/// Opens the session's thread now, so that its next turn need not wait for that.
struct WakeSession {
  using Reply = Done;
  SessionId session;
};

/// Interrupts its turns and gives up its process, as a cancel does. The next turn wakes it.
struct StopSession {
  using Reply = Done;
  SessionId session;
};

/// Runs the caller's own command as the session's commands run: in its folder and sandbox, with its
/// environment. It passes no gate, is no part of the conversation, and waits for no turn. A cancel,
/// stop or close of the session ends it. Fails with `invalid_input`, `unsupported` where the
/// session can run no command, or `process_exited` if the sandbox does not start.
struct RunCommand {
  using Reply = ShellOutcome;
  SessionId session;
  ShellCommand command;
};

/// Consecutive events, shared between readers.
struct EventBatch {
  std::shared_ptr<const std::vector<Event>> events;
};

/// Asks for the events behind `after`. With `wait`, the answer comes once there is one, or fails
/// with `closed`. Without, it is what the journal holds, of any session, and may be empty.
struct ReadEvents {
  using Reply = EventBatch;
  SessionId session;
  std::uint64_t after = 0;
  bool wait = true;
  bool as_text = false;  ///< Stored events need only their `seq` and `json`, which is faster.
};

/// Answers a `tool.call` whose `host` is true, and is itself answered with the receipt.
/// A repeat gets the same receipt. Fails with `not_found`, or `conflict` for another answer.
struct AnswerTool {
  using Reply = ToolReceipt;
  SessionId session;
  std::string call;
  ToolAnswer answer;
};

/// Answers an `approval.requested` whose `asks` is true, once the journal holds the decision.
/// A repeat does nothing. Fails with `not_found`, or `conflict` if it has another decision.
struct AnswerApproval {
  using Reply = Done;
  SessionId session;
  std::string approval;
  Decision decision = Decision::deny;
  RawJson content{"{}"};  ///< For a question or an elicitation: its answers.
};

/// Interrupts the session's turns, releases its thread and gives up ownership. Its data stays.
struct CloseSession {
  using Reply = Done;
  SessionId session;
};

// -- Any stored session --------------------------------------------------------------------------

/// Sessions in the order of their ids.
struct ListSessions {
  using Reply = std::vector<SessionInfo>;
  SessionId after{};
  std::size_t limit = 1000;
  bool own_unfinished = false;  ///< Only those with unfinished turns that this engine may take up.
  std::string prefix{};         ///< Of their ids.
  bool without_tenants = false;
};

struct DescribeSession {
  using Reply = SessionInfo;
  SessionId session;
};

struct TurnReport {
  TurnInfo info;
  std::string prompt;  ///< Its text.
  std::optional<Event> finished{};
};

struct DescribeTurn {
  using Reply = TurnReport;
  SessionId session;
  TurnId turn;
};

/// The whole conversation, whatever Codex has compacted.
struct ExportSession {
  using Reply = Transcript;
  SessionId session;
};

/// Creates a session with this conversation, and leaves it closed. An empty id gets a new one.
/// Fails with `conflict` if it exists, `invalid_input` or `unsupported`.
struct ImportSession {
  using Reply = SessionId;
  SessionId session;
  Transcript messages;
  SessionSettings settings{};
};

/// Creates the session `as`, with the settings of `session` and its conversation through `turn`,
/// by default the last finished one. The fork shares nothing with it, and is left closed.
struct ForkSession {
  using Reply = SessionId;
  SessionId session;
  SessionId as{};
  TurnId turn{};
};

/// Closes the session if it is open here, and removes its threads and all of its data. There need
/// not be such a session. Fails with `session_busy` while another process has it.
struct DestroySession {
  using Reply = Done;
  SessionId session;
};

/// Destroys the sessions that have not been used for `age`, and gives their number. Those that are
/// open or have unfinished turns stay.
struct PruneSessions {
  using Reply = std::size_t;
  Duration age;
};

// -- The engine itself ---------------------------------------------------------------------------

struct ChildInfo {
  std::string name;
  bool running = false;
  std::size_t restarts = 0;
};

/// The children of an open session's supervisor, or with an empty id those of the engine's.
struct ListChildren {
  using Reply = std::vector<ChildInfo>;
  SessionId session{};
};

struct HostInfo {
  int process = 0;  ///< 0 until it has started.
  bool shared = false;
  std::string tenant;
  std::size_t sessions = 0;
};

struct ListHosts {
  using Reply = std::vector<HostInfo>;
};

/// The endpoints that turns have asked for since the engine started, by name.
struct ListEndpoints {
  using Reply = std::vector<EndpointInfo>;
};

/// The catalog of the engine's Codex, with the default model first.
struct ListModels {
  using Reply = std::vector<Model>;
};

}  // namespace drover
