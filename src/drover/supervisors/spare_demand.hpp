#pragma once

#include <drover/actors/protocol.hpp>

#include <deque>

namespace drover {

/// Tells from the latest new sessions which spares to have. A session that is like one shortly
/// before it earns one spare for a while, so a single session earns none, nor do many unlike ones.
class SpareDemand {
 public:
  using Time = std::chrono::steady_clock::time_point;

  static constexpr Duration window = std::chrono::minutes(2);

  explicit SpareDemand(const Limits& limits) : limits_(limits) {}

  void note(const SpareRecipe& recipe, Time now);

  /// One such spare has failed, and is not tried again before another session earns it.
  void forfeit(const SpareRecipe& recipe);

  /// At most `limits.spares`, the latest first.
  std::vector<SpareRecipe> wanted(Time now);

  /// When fewer will be wanted. Nothing if none is.
  std::optional<Time> next_change() const;

 private:
  struct Entry {
    SpareRecipe recipe;
    Time until;
  };

  void expire(Time now);

  const Limits& limits_;
  std::deque<Entry> seen_;  ///< Like `earned_`, the latest first.
  std::deque<Entry> earned_;
};

}  // namespace drover
