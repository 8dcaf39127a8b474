#pragma once

#include <drover/messages/error.hpp>
#include <drover/messages/ids.hpp>
#include <drover/messages/json.hpp>

#include <chrono>
#include <variant>

namespace drover {

/// Tokens of one step or turn alone.
struct Usage {
  std::int64_t input_tokens = 0;
  std::int64_t cached_input_tokens = 0;
  std::int64_t output_tokens = 0;
  std::int64_t reasoning_tokens = 0;

  bool operator==(const Usage&) const = default;
};

/// Adds what is known: a total stays unknown only while every part is.
void add_usage(std::optional<Usage>& total, const std::optional<Usage>& part);

enum class TurnStatus : std::uint8_t { completed, failed, interrupted };
constexpr auto names_of(TurnStatus /*tag*/) {
  return std::to_array<std::string_view>({"completed", "failed", "interrupted"});
}

enum class ReceiptStatus : std::uint8_t { applied, mismatched, withdrawn, unknown };
constexpr auto names_of(ReceiptStatus /*tag*/) {
  return std::to_array<std::string_view>({"applied", "mismatched", "withdrawn", "unknown"});
}

enum class InputStatus : std::uint8_t { accepted, applied, withdrawn, unknown };
constexpr auto names_of(InputStatus /*tag*/) {
  return std::to_array<std::string_view>({"accepted", "applied", "withdrawn", "unknown"});
}

enum class Change : std::uint8_t { create, modify, remove };
constexpr auto names_of(Change /*tag*/) {
  return std::to_array<std::string_view>({"create", "modify", "delete"});
}

enum class Decision : std::uint8_t { deny, allow };
constexpr auto names_of(Decision /*tag*/) {
  return std::to_array<std::string_view>({"deny", "allow"});
}

/// The turn is in the journal, and will end with exactly one `TurnFinished`.
struct TurnQueued {
  static constexpr std::string_view type = "turn.queued";
};

struct TurnStarted {
  static constexpr std::string_view type = "turn.started";
};

/// Joined by `id`, the deltas of a turn give each message once.
struct TextDelta {
  static constexpr std::string_view type = "text.delta";
  std::string id;
  std::string text;
};

struct ReasoningDelta {
  static constexpr std::string_view type = "reasoning.delta";
  std::string id;
  std::string text;
};

struct ToolCall {
  static constexpr std::string_view type = "tool.call";
  std::string id;
  std::string name;
  RawJson input;
  bool host = false;  ///< The caller must answer it.
};

/// Live output. The result holds all that came before it.
struct ToolOutput {
  static constexpr std::string_view type = "tool.output";
  std::string id;
  std::string text;
};

struct ToolResult {
  static constexpr std::string_view type = "tool.result";
  std::string id;
  bool ok = false;
  std::string output;
};

/// The `output` of a call that was cut off.
inline constexpr std::string_view unknown_outcome =
    "This call was cut off before it had a result. Its outcome is unknown: it may have had "
    "effects, "
    "so check before you repeat it.";

/// The `output` of a call whose process ended while it waited for an approval.
inline constexpr std::string_view not_run =
    "This call did not run: it was waiting for an approval.";

/// What became of a host tool's result.
struct ToolReceipt {
  static constexpr std::string_view type = "tool.receipt";
  std::string id;
  ReceiptStatus status = ReceiptStatus::unknown;
  bool truncated = false;  ///< The model saw only a part.
};

/// What became of an input that steers a running turn. Only `accepted` is followed by another.
struct InputReceipt {
  static constexpr std::string_view type = "input.receipt";
  std::string id;
  InputStatus status = InputStatus::unknown;
};

struct ApprovalRequested {
  static constexpr std::string_view type = "approval.requested";
  std::string id;
  std::string kind;
  std::string call;
  RawJson input;
  std::string name{};       ///< Of the tool, as in `tool.call`.
  std::string reason{};     ///< The model's own.
  bool escalation = false;  ///< A yes lets it do what the sandbox does not.
  bool asks = false;        ///< The caller must answer it. If not, it is resolved at once.
};

struct ApprovalResolved {
  static constexpr std::string_view type = "approval.resolved";
  std::string id;
  Decision decision = Decision::deny;
  std::string by;
};

struct FileChanged {
  static constexpr std::string_view type = "file.changed";
  std::string path;
  Change change = Change::modify;
};

/// Ends one model response and the tool work that it asked for.
struct StepFinished {
  static constexpr std::string_view type = "step.finished";
  std::optional<Usage> usage;
};

struct Notice {
  static constexpr std::string_view type = "notice";
  std::string kind;
  std::string message;
  std::vector<std::string> calls{};  ///< Tool calls whose outcome is unknown.
  std::vector<std::string>
      abandoned{};  ///< Texts that broke off, and that the model has forgotten.
  std::optional<std::chrono::sys_time<std::chrono::milliseconds>> resets{};  ///< Ends a pause.
};

/// A Codex notification with no mapping, unchanged.
struct Native {
  static constexpr std::string_view type = "native";
  std::string method;
  RawJson params;
};

struct TurnFinished {
  static constexpr std::string_view type = "turn.finished";
  TurnStatus status = TurnStatus::failed;
  std::string text{};               ///< The final answer.
  std::optional<RawJson> output{};  ///< The answer, checked against the prompt's schema.
  std::optional<Usage> usage{};
  std::optional<Error> error{};
  std::optional<double> cost{};  ///< Where its model has a price. It includes subagents.
};

inline TurnFinished failed_turn(Error error) { return {.error = std::move(error)}; }

struct Event {
  using Body =
      std::variant<TurnQueued, TurnStarted, TextDelta, ReasoningDelta, ToolCall, ToolOutput,
                   ToolResult, ToolReceipt, InputReceipt, ApprovalRequested, ApprovalResolved,
                   FileChanged, StepFinished, Notice, Native, TurnFinished>;
  using Time = std::chrono::sys_time<std::chrono::milliseconds>;

  Body body;
  TurnId turn{};        ///< Empty outside a turn.
  std::string agent{};  ///< The subagent that it is about; empty for the session's own agent.

  // Set by the session's stream.
  std::uint64_t seq = 0;  ///< From 1 in each session, with no gaps, never reused.
  SessionId session{};
  Time time{};
  std::string json{};  ///< The whole event as one line.

  std::string_view type() const;

  /// The body if it is a `T`, else null.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&body);
  }
};

RawJson to_json(const Event& event);
RawJson to_json(const std::optional<Usage>& usage);
RawJson to_json(const std::optional<Error>& error);

/// In RFC 3339, UTC.
std::string format_time(Event::Time time);

/// Gives an event its place in a session, its time and its `json`.
void stamp(Event& event, const SessionId& session, std::uint64_t seq);

/// Reads what `to_json` wrote.
Event parse_event(std::string json);

}  // namespace drover
