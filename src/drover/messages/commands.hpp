#pragma once

// What the engine can be asked. Each command is answered exactly once, with a `Result` of its
// `Reply`. One that names a session which is not open fails with `not_found`.

#include <drover/messages/event.hpp>
#include <drover/messages/prompt.hpp>
#include <drover/messages/settings.hpp>

#include <memory>

namespace drover {

struct SessionOpened {
  SessionId session;
  std::uint64_t last_seq = 0;  ///< Where the events of its earlier owners end.
};

/// Creates a session or continues it; an empty id gets a new one. No process starts yet.
/// Fails with `session_busy` while another owner has it, `invalid_input` or `unsupported`.
struct OpenSession {
  using Reply = SessionOpened;
  SessionId session{};
  SessionSettings settings{};
};

struct TurnAccepted {
  TurnId turn;
  std::uint64_t seq = 0;  ///< Of its `turn.queued`.
};

/// Queues a turn, and answers once the journal holds it.
/// Fails with `invalid_input`, `unsupported`, `limit_exceeded`, `storage_error` or `closed`.
struct SubmitTurn {
  using Reply = TurnAccepted;
  SessionId session;
  Prompt prompt;
};

/// Interrupts a running or queued turn; all of them if `turn` is empty. Each then ends with its
/// own `turn.finished`.
struct CancelTurn {
  using Reply = Done;
  SessionId session;
  TurnId turn{};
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
};

/// Answers a `tool.call` whose `host` is true, and is itself answered with the receipt.
/// A repeat gets the same receipt. Fails with `not_found`, or `conflict` for another answer.
struct AnswerTool {
  using Reply = ToolReceipt;
  SessionId session;
  std::string call;
  ToolAnswer answer;
};

/// Interrupts the session's turns, releases its thread and gives up ownership. Its data stays.
struct CloseSession {
  using Reply = Done;
  SessionId session;
};

}  // namespace drover
