#pragma once

#include <drover/io/executor.hpp>

#include <chrono>
#include <memory>

namespace boost::asio {
class io_context;
}

namespace drover::io {

/// An event loop on a thread of its own.
class Loop {
 public:
  Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  /// Waits for the work that is under way.
  ~Loop();

  /// As the destructor, but what belongs to the loop may be destroyed afterwards.
  void join();

  void post(Job job);

  /// Runs `job` on the loop from another thread, and waits for it. It throws what `job` does.
  void call(const Job& job);

  boost::asio::io_context& context();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Runs one job at a time on a loop, after a delay. It is for the loop's thread alone.
class Alarm {
 public:
  explicit Alarm(Loop& loop);

  /// Replaces the job that is pending.
  void set(std::chrono::milliseconds delay, Job job);

  /// The pending job will not run, even if it is due. The destructor does the same.
  void cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace drover::io
