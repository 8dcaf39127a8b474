#pragma once

#include <drover/messages/event.hpp>

#include <map>

namespace drover::acp {

/// Begins a `session/update` of this kind.
JsonWriter update_of(std::string_view kind);

RawJson text_block(std::string_view text);

/// Shows a call of Codex's reviewer model as codex-acp does, from the notification's `params`.
RawJson review_update(const RawJson& params, bool begins);

/// Shows a session's tool calls to a client.
class ToolCalls {
 public:
  /// A client with `terminals` draws a command's output as it comes.
  explicit ToolCalls(bool terminals) : terminals_(terminals) {}

  // Each gives an update, or none for a call whose beginning the client has not seen.
  RawJson begin(const ToolCall& call);
  std::optional<RawJson> add(const ToolOutput& output);
  std::optional<RawJson> end(const ToolResult& result);
  std::optional<RawJson> allow(const std::string& id) const;

  /// The `toolCall` of a permission request.
  RawJson describe(const ApprovalRequested& request) const;

 private:
  struct Open {
    std::string name;
    std::string streamed{};  ///< The beginning of what `add` has sent.
    std::size_t streamed_bytes = 0;
  };

  bool has_terminal(std::string_view name) const { return terminals_ && name == "shell"; }

  bool terminals_;
  std::map<std::string, Open> open_;
};

}  // namespace drover::acp
