#pragma once

#include <drover/messages/event.hpp>

#include <map>

namespace drover::codex {

/// Rewrites the events of an older `codex exec --json` as the item-based ones of today. Two types
/// are ours: `usage`, with the thread's total so far, and `retry`.
class LegacyEvents {
 public:
  /// `before` is the thread's usage before this turn.
  explicit LegacyEvents(Usage before) : total_(before) {}

  /// Nothing if it has no such shape. An event that only repeats others gives none.
  std::optional<std::vector<RawJson>> rewrite(const JsonView& line);

  /// The oldest report no end of a turn: one that has its last word and no error is over.
  bool has_answered() const { return answered_; }

 private:
  std::optional<RawJson> rewrite_tool(const std::string& type, const JsonView& event);
  RawJson text_item(std::string_view type, const JsonView& text);
  RawJson usage(const JsonView& event);

  std::optional<Usage> total_;
  std::size_t items_ = 0;
  bool answered_ = false;
  std::map<std::string, RawJson> open_;  ///< What each call began with, which its end leaves out.
};

}  // namespace drover::codex
