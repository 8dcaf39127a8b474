#pragma once

#include <drover/messages/settings.hpp>

#include <memory>

namespace drover::cluster {

/// An engine that works for a cluster's fronts. It ends its process rather than outlive its lease,
/// so it belongs inside `keep_running`.
class Worker {
 public:
  /// When it returns, it holds a lease and takes work. Throws `Failure`.
  Worker(Settings settings, std::size_t concurrency);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  /// Turns that are unfinished by then go on at another worker.
  ~Worker();

  const std::string& name() const;

  /// Takes no more work, and blocks until its turns are done or `cluster.drain` has passed.
  void drain();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace drover::cluster
