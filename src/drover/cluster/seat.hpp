#pragma once

#include <drover/cluster/nats.hpp>
#include <drover/engine/gateway.hpp>

#include <deque>
#include <set>

namespace drover::cluster {

/// The last events that a front has heard of one session. It may have missed any.
class RecentEvents {
 public:
  /// Events up to `last_seq` exist; `events` end there, if there are any.
  void add(std::uint64_t last_seq, std::vector<Event> events = {}) {
    last_seq_ = std::max(last_seq_, last_seq);
    if (events.empty()) return;
    batches_.push_back({std::make_shared<const std::vector<Event>>(std::move(events))});
    if (batches_.size() > kept_batches) batches_.pop_front();
  }

  std::uint64_t last_seq() const { return last_seq_; }

  /// Some that directly follow `after`, if they are here. Those before them are forgotten.
  std::optional<EventBatch> take(std::uint64_t after) {
    while (!batches_.empty() && batches_.front().events->back().seq <= after) batches_.pop_front();
    if (batches_.empty() || batches_.front().events->front().seq > after + 1) return std::nullopt;
    const auto& events = *batches_.front().events;
    if (events.front().seq == after + 1) return batches_.front();
    return EventBatch{std::make_shared<const std::vector<Event>>(
        events.end() - static_cast<std::ptrdiff_t>(events.back().seq - after), events.end())};
  }

 private:
  static constexpr std::size_t kept_batches = 64;

  std::uint64_t last_seq_ = 0;
  std::deque<EventBatch> batches_;
};

/// A session that a front follows.
struct Seat {
  std::string worker;  ///< Its owner, as far as is known.
  std::string submitter;
  SessionSettings settings;  ///< For its next owner, unless the front recalls them.
  std::set<TurnId> turns;
  std::set<TurnId> unfinished;
  RecentEvents recent;
  std::vector<Request<ReadEvents>> readers;
  std::optional<std::uint64_t> told;  ///< The observer's last event, once it knows the session.
  Time last_heard = Clock::now();
  bool is_to_be_checked = false;
  Nats::Subscription news;
};

}  // namespace drover::cluster
