#pragma once

#include <drover/engine/port.hpp>

#include <boost/container/small_vector.hpp>
#include <boost/unordered/unordered_flat_map.hpp>

#include <list>
#include <span>

namespace drover::http {

class Subscription;

/// Where one reader's events go.
class Sink {
 public:
  virtual ~Sink() = default;

  virtual void deliver(const SessionId& session, std::span<const Event> events) = 0;

  /// A full sink gets nothing more until it is given to `Feeds::resume`.
  virtual bool is_full() const = 0;

  /// Nothing more will come of this session.
  virtual void end(const SessionId& session) = 0;

  /// Called now and then while nothing comes.
  virtual void keep_alive() {}

 private:
  friend class Feeds;
  std::vector<std::weak_ptr<Subscription>> stalled_;
};

/// Brings each reader its session's events, once and in order. One that keeps up gets them as they
/// are stored. Any other costs no memory: it goes on from the journal when it has room.
class Feeds {
 public:
  /// `is_open` tells whether a session's events come through `publish`, and not from another
  /// process.
  Feeds(io::Loop& loop, Port& port, std::function<bool(const SessionId&)> is_open)
      : port_(port), is_open_(std::move(is_open)), round_(loop) {}

  /// It lasts as long as the handle, which must go before the sink. Without `follow`, it ends with
  /// the stored events.
  std::shared_ptr<Subscription> subscribe(const SessionId& session, std::uint64_t after,
                                          bool follow, Sink& sink);

  void publish(const SessionId& session, const std::vector<Event>& events);
  void resume(Sink& sink);

  /// Brings its readers what another process wrote last.
  void opened(const SessionId& session);

  void end(const SessionId& session);
  void end_all();

  bool has_readers() const;

 private:
  /// Flat, as each pointer that a delta follows is a miss of the cache.
  using Readers = boost::container::small_vector<std::weak_ptr<Subscription>, 1>;
  using Topics = boost::unordered_flat_map<std::string, Readers>;

  void catch_up(const std::shared_ptr<Subscription>& reader);
  void start_reads();
  void on_read(const std::shared_ptr<Subscription>& reader, Result<EventBatch> batch);
  void plan_round();
  void make_round();

  Port& port_;
  std::function<bool(const SessionId&)> is_open_;
  Topics topics_;
  std::list<std::weak_ptr<Subscription>> behind_;
  std::size_t reads_ = 0;
  io::Alarm round_;
  std::vector<std::string> to_visit_;
};

}  // namespace drover::http
