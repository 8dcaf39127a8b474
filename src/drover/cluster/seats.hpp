#pragma once

#include <drover/cluster/archive.hpp>
#include <drover/cluster/threads.hpp>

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

/// The sessions that a front follows: with an observer every one that has an owner, and without,
/// those that it has opened. It brings their events to readers and the observer, once and in order,
/// and sees when one with unfinished turns has lost its worker.
class Seats {
 public:
  /// `find_owner` is called on the session's strand, and blocks until it has one or throws.
  Seats(JetStream& streams, Archive& archive, Strands& strands, const LocalEngine& engine,
        Observer* observer, std::function<void(const SessionId&)> find_owner);

  /// Call it once the strands are closed. Readers get `closed`.
  void close();

  /// It does not block.
  void read(Request<ReadEvents> request);

  void follow_all();

  /// Throws `session_busy` if it has a seat.
  void follow(const SessionId& session, SessionSettings settings);

  /// This front has had `worker` open it.
  void placed(const std::string& worker, const SessionOpened& opened);

  /// Brings its seat up to date with its log. Tells whether it has turns that wait for this front
  /// to find them an owner.
  bool look_up(const SessionId& session);

  void leave(const SessionId& session);

  /// Answers those who wait for its events.
  void fail_readers(const SessionId& session, const Error& error);

  /// False if it has none.
  template <class Use>
  bool with(const SessionId& session, const Use& use) {
    const std::lock_guard lock(mutex_);
    const auto seat = seats_.find(session);
    if (seat != seats_.end()) use(seat->second);
    return seat != seats_.end();
  }

  std::map<std::string, std::size_t> count_by_worker();

 private:
  Nats::Subscription subscribe(const std::string& key);
  void hear(News news);
  void check(const SessionId& session);
  void watch();
  void read_stored(Request<ReadEvents> request);

  // These need the lock.
  void learn(const SessionId& session, Seat& seat, std::uint64_t last_seq,
             const std::vector<TurnInfo>& turns);
  void pass_on(const SessionId& session, Seat& seat);
  void tell_events(const SessionId& session, Seat& seat, const EventBatch& batch);
  void tell_observer(std::function<void(Observer&)> news);
  void plan_check(const SessionId& session, Seat& seat);

  JetStream& streams_;
  Archive& archive_;
  Strands& strands_;
  io::Loop& loop_;
  std::string submitter_;
  Observer* observer_;
  std::function<void(const SessionId&)> find_owner_;
  std::mutex mutex_;
  std::map<SessionId, Seat> seats_;
  Nats::Subscription all_news_;
  std::optional<Chore> watching_;
};

}  // namespace drover::cluster
