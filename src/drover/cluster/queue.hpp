#pragma once

// The two ends of the queue, through which a session finds a worker that has a place.

#include <drover/cluster/jetstream.hpp>
#include <drover/cluster/protocol.hpp>

#include <condition_variable>
#include <deque>
#include <mutex>

namespace drover::cluster {

class Tickets {
 public:
  explicit Tickets(JetStream& streams);

  /// Blocks until a worker offers a place, and gives its name; none if `time` has passed first.
  /// Throws `closed` once it has given up.
  std::string find_worker(const SessionId& session, Duration time);

  void give_up();

 private:
  struct Wait {
    std::string worker;
    std::condition_variable over;
  };

  JetStream& streams_;
  std::string inbox_ = Nats::new_inbox();
  std::mutex mutex_;
  std::multimap<SessionId, Wait> waits_;
  bool has_given_up_ = false;
  Nats::Subscription subscription_;
};

/// For one thread.
class Puller {
 public:
  Puller(JetStream& streams, std::string worker);

  /// Waits a second for a ticket. If `keep` keeps a place for its session, that is offered, and
  /// given to `free` if it is not wanted.
  void pull(const std::function<bool(const SessionId&)>& keep,
            const std::function<void(const SessionId&)>& free);

 private:
  JetStream& streams_;
  std::string worker_;
  std::string inbox_ = Nats::new_inbox();
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Nats::Message> messages_;
  Nats::Subscription subscription_;
};

}  // namespace drover::cluster
