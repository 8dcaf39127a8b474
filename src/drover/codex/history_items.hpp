#pragma once

// A thread's history as Responses API items. One type is ours: `compacted` marks where Codex
// replaced all before it, with `summary` if that is text, and `items` if the replacement is known.

#include <drover/messages/transcript.hpp>

namespace drover::codex {

using Items = std::vector<RawJson>;

/// As Codex reckons it.
inline constexpr std::size_t bytes_per_token = 4;

/// Begins an item.
JsonWriter typed(std::string_view type);

/// Tells a turn's conversation from Codex's own context, which a new thread writes afresh.
class ConversationFilter {
 public:
  bool keeps(const JsonView& item);

 private:
  bool begun_ = false;
};

/// Whether a user wrote this item.
bool is_prompt(const JsonView& item);

/// Whether it is Codex's word to the model that its turn was interrupted.
bool marks_abort(const JsonView& item);

/// The last text in a message item.
std::string message_text(const JsonView& item);

/// Codex's input items as a user's message.
ChatMessage user_message(const JsonView& input);

void append_items(const ChatMessage& message, Items& items);

/// The output for a call item of any type.
RawJson output_for(const JsonView& call, const ToolResult& result);

RawJson compaction_mark(std::string_view summary);

/// The mark for a rollout's `compacted` record.
RawJson compaction_mark(const JsonView& record);

/// The summary of the last compaction in `items`; empty if it is opaque, nothing if there is none.
std::optional<std::string> last_summary(const Items& items);

/// What the model gets of `items`, with their compactions carried out.
Items model_input(const Items& items);

/// `items` without what only their provider can read or knows the ids of.
Items without_provider_state(const Items& items);

RawJson developer_item(std::string_view text);

/// Codex stores no thread until it has an item.
RawJson neutral_item();

}  // namespace drover::codex
