#pragma once

#include <drover/messages/json.hpp>

#include <map>
#include <set>

namespace drover::codex {

/// Follows the messages or the reasoning of one turn, and gives each piece of text once, whether
/// it comes in deltas, whole, or both.
class TextItems {
 public:
  struct Piece {
    std::string id;
    std::string text;
  };

  /// An id that starts again, as in a retried response, gets a new public id.
  void start(const std::string& id);

  /// A blank line sets each `part` of a text off from the one before.
  Piece append(const std::string& id, std::string text, std::int64_t part = 0);

  /// What the deltas left out of `whole`. An empty `whole` becomes what they gave.
  Piece complete(const std::string& id, std::string& whole);

  /// Gives up the texts that have begun and not ended, and names them.
  std::vector<std::string> abandon();

  /// Keeps an id of an earlier attempt from being given to another text.
  void reserve(const std::string& id) { used_.insert(id); }

  const std::set<std::string>& used_ids() const { return used_; }

  bool knows(const std::string& id) const { return items_.contains(id); }
  bool is_complete(const std::string& id) const { return knows(id) && items_.at(id).complete; }

 private:
  struct Item {
    std::string public_id;
    std::string streamed{};
    std::int64_t part = 0;
    bool complete = false;
  };

  Item& find_or_start(const std::string& id);

  std::map<std::string, Item> items_;
  std::set<std::string> used_;
  std::size_t restarts_ = 0;
};

}  // namespace drover::codex
