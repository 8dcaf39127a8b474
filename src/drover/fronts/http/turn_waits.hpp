#pragma once

#include <drover/io/loop.hpp>
#include <drover/messages/ids.hpp>
#include <drover/messages/tools.hpp>

#include <map>

namespace drover::http {

/// The requests that wait for a turn's end.
class TurnWaits {
 public:
  explicit TurnWaits(io::Loop& loop) : loop_(loop) {}

  /// Calls `then` once: when the turn has finished, or after `limit`.
  void add(const SessionId& session, const TurnId& turn, Duration limit,
           std::function<bool()> is_abandoned, io::Job then) {
    // A client that gives up and asks again must not pile them up.
    for (auto [other, last] = waits_.equal_range({session, turn}); other != last;)
      other = other->second.is_abandoned() ? waits_.erase(other) : std::next(other);
    const auto wait = waits_.emplace(
        std::pair(session, turn), Wait{io::Alarm(loop_), std::move(is_abandoned), std::move(then)});
    wait->second.deadline.set(limit, [this, wait] { end(wait); });
  }

  void finished(const SessionId& session, const TurnId& turn) {
    for (auto [wait, last] = waits_.equal_range({session, turn}); wait != last;) end(wait++);
  }

  void end_all() {
    while (!waits_.empty()) end(waits_.begin());
  }

 private:
  struct Wait {
    io::Alarm deadline;
    std::function<bool()> is_abandoned;
    io::Job then;
  };
  using Waits = std::multimap<std::pair<SessionId, TurnId>, Wait>;

  void end(Waits::iterator wait) { waits_.extract(wait).mapped().then(); }

  io::Loop& loop_;
  Waits waits_;
};

}  // namespace drover::http
