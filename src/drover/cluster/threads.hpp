#pragma once

// All that waits for NATS does so on these, never on an event loop.

#include <drover/io/workers.hpp>
#include <drover/messages/ids.hpp>
#include <drover/messages/tools.hpp>

#include <list>

namespace drover::cluster {

/// Runs jobs that block, those of one session one after the other. What they throw is logged.
class Strands {
 public:
  /// The session's next job starts when this one ends, or once it has called this.
  using LetGo = std::function<void()>;

  void post(const SessionId& session, std::function<void(const LetGo&)> job);

  /// Beside all others.
  void post(io::Job job);

  /// Waits for all jobs. Those that come later are dropped.
  void close();

 private:
  void start_next(const SessionId& session);
  void start(io::Job job);

  std::mutex mutex_;
  std::condition_variable idle_;
  std::map<SessionId, std::list<std::function<void(const LetGo&)>>> waiting_;
  std::size_t running_ = 0;
  bool is_closed_ = false;
  io::Workers threads_{16384};
};

/// Runs a job at once, and again after each time that it gives, until this is destroyed. What it
/// throws is logged.
class Chore {
 public:
  explicit Chore(std::function<Duration()> job);
  Chore(const Chore&) = delete;
  Chore& operator=(const Chore&) = delete;
  ~Chore();

  /// Cuts the pause short.
  void hurry();

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  bool is_hurried_ = false;
  bool is_over_ = false;
  std::thread thread_;
};

}  // namespace drover::cluster
