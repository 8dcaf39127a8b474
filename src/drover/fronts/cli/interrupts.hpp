#pragma once

#include <atomic>
#include <functional>
#include <thread>

namespace drover::cli {

/// With a signal's number, the exit status that it calls for.
inline constexpr int exit_signalled = 128;

/// While it lives, the first Ctrl-C, SIGTERM or SIGHUP calls `cancel` on a thread of its own, and a
/// second ends the program at once. There is one at a time.
class Interrupts {
 public:
  explicit Interrupts(std::function<void()> cancel);
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts();

  /// The exit status that the signal calls for, or `otherwise` if none came.
  int status_or(int otherwise) const { return status_ != 0 ? status_.load() : otherwise; }

  /// For a service, whose manager's stop is no failure.
  int service_status() const;

 private:
  std::atomic<int> status_ = 0;
  std::thread thread_;
};

}  // namespace drover::cli
