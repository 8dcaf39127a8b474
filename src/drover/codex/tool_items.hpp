#pragma once

#include <drover/messages/event.hpp>

#include <map>

namespace drover::codex {

/// Follows the tools that Codex runs itself, and gives each its call, output and result once.
/// A command may outlive its turn, so this lasts as long as the thread.
class ToolItems {
 public:
  using Bodies = std::vector<Event::Body>;

  static bool is_tool(std::string_view item_type);

  Bodies started(const JsonView& item);
  Bodies output(const std::string& id, const std::string& text);
  Bodies completed(const JsonView& item);

  /// Gives each open call `output` as its result, and with it whether it is of this turn.
  std::vector<std::pair<ToolResult, bool>> cut_off(std::string_view output);

  bool knows(const std::string& id) const { return calls_.contains(id); }

  /// Whether it is a call of this turn that has no result yet.
  bool runs(const std::string& id) const {
    return knows(id) && calls_.at(id).state == State::running;
  }

  /// How many tools of this turn have no result yet.
  std::size_t running() const { return running_; }

  /// Forgets finished calls, and leaves the others to the background.
  void begin_turn();

 private:
  enum class State : std::uint8_t { running, background, finished };

  struct Call {
    State state = State::running;
    /// Before the result, what has streamed. After it, the part of the result that has not.
    std::string text;
  };

  std::map<std::string, Call> calls_;
  std::size_t running_ = 0;
};

}  // namespace drover::codex
