#pragma once

// Events and history as the `update` of a `session/update`.

#include <drover/fronts/acp/tool_calls.hpp>
#include <drover/messages/transcript.hpp>

namespace drover::acp {

/// For what the agent says, thinks, does and plans, and its usage of `context_window` tokens.
std::optional<RawJson> update_for(const Event& event, ToolCalls& tools,
                                  std::int64_t context_window);

/// For the message at `index` in a session's history.
std::vector<RawJson> updates_for(const ChatMessage& message, std::size_t index, ToolCalls& tools);

RawJson notice_update(const Notice& notice);

/// The answer to `session/prompt`.
RawJson prompt_result(std::string_view stop_reason, const std::optional<Usage>& usage);

}  // namespace drover::acp
