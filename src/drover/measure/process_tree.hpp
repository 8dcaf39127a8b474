#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace drover::measure {

/// User and system time, in seconds. `who` is as for `getrusage`.
double cpu_seconds(int who);

/// The same for one process without its children. It may have exited, if it has not been reaped.
double own_cpu_seconds(int process);

/// Proportional set sizes, in MiB.
struct Memory {
  double root = 0;
  double tree = 0;
};

/// Samples the memory of this process's descendants, from construction to `stop`.
class MemorySampler {
 public:
  /// `root` is this process, which then counts too, or a child of it. `ignored` is left out.
  explicit MemorySampler(int root, int ignored = 0);
  MemorySampler(const MemorySampler&) = delete;
  MemorySampler& operator=(const MemorySampler&) = delete;
  ~MemorySampler() { stop(); }

  /// Gives the peaks.
  Memory stop();

  /// What sampling has cost. Valid after `stop`.
  double cpu_seconds() const { return cpu_seconds_; }

 private:
  void sample();

  int root_;
  int ignored_;
  Memory peak_;
  double cpu_seconds_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace drover::measure
