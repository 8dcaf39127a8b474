#pragma once

// Host tools as text: the model writes `tool_call` blocks, and the next prompt has the results.

#include <drover/messages/event.hpp>
#include <drover/messages/tools.hpp>

namespace drover::codex {

/// What stood in one `tool_call` block.
struct Fence {
  std::string body;
  bool closed = true;

  bool operator==(const Fence&) const = default;
};

/// Takes the `tool_call` blocks out of one message. How the message is split changes nothing.
/// A block within another code block is only text.
class FenceParser {
 public:
  /// What may be shown now. A line that could open a block waits for its end.
  std::string feed(std::string_view text);

  /// Ends the message, and gives what was still waiting.
  std::string finish();

  const std::vector<Fence>& fences() const { return fences_; }

 private:
  enum class State : std::uint8_t { prose, code, call };

  void end_line(std::string& shown);
  void add_to_call(std::string_view line);

  State state_ = State::prose;
  char marker_ = '`';      ///< Of the open block.
  std::size_t width_ = 0;  ///< How many of them opened it.
  std::string line_;
  bool line_is_plain_ = false;
  std::vector<Fence> fences_;
};

struct FencedText {
  std::string shown;
  std::vector<Fence> fences;
};

FencedText split_fences(std::string_view message);

/// The call in a block, with no id. The error's message is for the model.
Result<ToolCall> read_fence(const Fence& fence);

/// Tells the model of the tools and how to call them.
std::string fence_instructions(const std::vector<Tool>& tools);

std::string new_fence_id();
bool is_fence_id(std::string_view call);

/// One result for the next prompt, cut in the middle past `limit` bytes. It is a single line of
/// JSON in its block, so nothing in the output can begin a block of its own.
std::string result_block(const ToolCall& call, const ToolAnswer& answer, std::size_t limit);

/// The calls that a prompt of `result_block`s answers.
std::vector<std::string> answered_calls(std::string_view prompt);

}  // namespace drover::codex
