#pragma once

// Portable history: a conversation with nothing in it that belongs to one model or one Codex.

#include <drover/messages/event.hpp>

namespace drover {

enum class Role : std::uint8_t { system, user, assistant, tool };
constexpr auto names_of(Role /*tag*/) {
  return std::to_array<std::string_view>({"system", "user", "assistant", "tool"});
}

struct TextPart {
  std::string text;
};

/// Only a user's message has these.
struct ImagePart {
  std::string url;  ///< A `data:` URL.
};

/// An assistant's message has the calls, and a tool message behind it their results.
struct ChatMessage {
  using Part = std::variant<TextPart, ImagePart, ToolCall, ToolResult>;

  Role role = Role::user;
  std::vector<Part> content;
};

using Transcript = std::vector<ChatMessage>;

RawJson to_json(const ChatMessage& message);

/// Reads JSON Lines, a JSON list, or an object with `messages`. Reasoning and approvals are left
/// out. Throws `invalid_input` or `unsupported`, naming the message.
Transcript parse_transcript(std::string_view text);

/// Throws `invalid_input` or `unsupported` unless a model could be given `transcript`.
void check_transcript(const Transcript& transcript);

}  // namespace drover
