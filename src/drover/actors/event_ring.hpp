#pragma once

#include <drover/messages/commands.hpp>

#include <algorithm>
#include <list>

namespace drover {

/// A session's latest stored events, so that readers who keep up never touch the journal.
class EventRing {
 public:
  /// Until a session has a reader, it keeps only enough for one that comes with its turn; nothing
  /// if an observer takes the events.
  explicit EventRing(bool is_observed) : max_bytes_(is_observed ? 0 : 2U << 10U) {}

  void widen() { max_bytes_ = 32U << 10U; }

  void push(EventBatch batch) {
    bytes_ += size_of(batch);
    batches_.push_back(std::move(batch));
    for (; bytes_ > max_bytes_; batches_.pop_front()) bytes_ -= size_of(batches_.front());
  }

  /// Events from `after + 1` on, if they are here.
  std::optional<EventBatch> find(std::uint64_t after) const {
    std::vector<Event> events;
    for (const auto& batch : batches_) {
      if (batch.events->back().seq <= after) continue;
      if (events.empty() && batch.events->front().seq > after + 1) return std::nullopt;
      if (&batch == &batches_.back() && batch.events->front().seq == after + 1) return batch;
      std::ranges::copy_if(*batch.events, std::back_inserter(events),
                           [&](const Event& event) { return event.seq > after; });
    }
    if (events.empty()) return std::nullopt;
    return EventBatch{std::make_shared<const std::vector<Event>>(std::move(events))};
  }

 private:
  static std::size_t size_of(const EventBatch& batch) {
    std::size_t bytes = 0;
    for (const auto& event : *batch.events) bytes += sizeof(Event) + 2 * event.json.size();
    return bytes;
  }

  std::list<EventBatch> batches_;
  std::size_t bytes_ = 0;
  std::size_t max_bytes_;  ///< Older batches go past it, and are read from the journal.
};

}  // namespace drover
