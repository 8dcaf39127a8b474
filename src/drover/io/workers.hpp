#pragma once

#include <drover/io/executor.hpp>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

namespace drover::io {

/// Starts a thread that takes no signals: they stay the embedder's, and a write to a dead child
/// gives an error instead of SIGPIPE.
std::thread start_thread(Job body);

/// Threads for jobs that may block. One is added whenever none is free, up to a limit, so that a
/// slow job holds up no other. Jobs must not throw.
class Workers {
 public:
  explicit Workers(std::size_t max_threads) : max_threads_(max_threads) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  /// Finishes every job first.
  ~Workers();

  void post(Job job);
  Executor executor();

 private:
  void work();

  std::size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job> jobs_;
  std::vector<std::thread> threads_;
  std::size_t idle_ = 0;
  bool closing_ = false;
};

}  // namespace drover::io
