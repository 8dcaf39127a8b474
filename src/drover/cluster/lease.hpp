#pragma once

#include <drover/cluster/stream.hpp>

namespace drover::cluster {

/// A worker's lease on all of its sessions: its key in a stream that forgets a message after
/// `length`. Once the key is gone it never comes back, and others may take the sessions.
///
/// NATS counts from when it stores a renewal, the worker from when it sent that, and it stops a
/// fifth early. So no two machines compare their clocks.
class Lease {
 public:
  /// `stop_by` gets each new time by which the worker must have stopped its Codex.
  Lease(Stream& leases, std::string worker, Duration length, std::function<void(Time)> stop_by,
        Now now = Clock::now)
      : leases_(leases),
        worker_(std::move(worker)),
        length_(length),
        stop_by_(std::move(stop_by)),
        now_(std::move(now)) {}

  enum class State : std::uint8_t { renewed, unsure, lost };

  /// Takes the lease or renews it, in one try. The key holds `report`.
  State renew(std::string report);

  /// Between renewals.
  Duration interval() const { return length_ / 15; }

  /// Only once nothing of the worker's runs.
  void give_up();

 private:
  Stream& leases_;
  std::string worker_;
  Duration length_;
  std::function<void(Time)> stop_by_;
  Now now_;
  std::uint64_t seq_ = 0;
  Time deadline_ = Time::max();
};

/// False for no worker.
inline bool holds_lease(Stream& leases, const std::string& worker) {
  return !worker.empty() && leases.last(worker).has_value();
}

/// Which sessions take one of a worker's places: those with work, and for a while those that are
/// about to get some.
class Places {
 public:
  void expect(const SessionId& session, Time until) { places_[session].until = until; }
  void begin(const SessionId& session) { ++places_[session].work; }
  void end(const SessionId& session, Time expected_until);
  void leave(const SessionId& session) { places_.erase(session); }

  bool has_work(const SessionId& session) const;
  std::size_t taken(Time now);

 private:
  struct Place {
    std::size_t work = 0;
    Time until{};
  };

  std::map<SessionId, Place> places_;
};

}  // namespace drover::cluster
