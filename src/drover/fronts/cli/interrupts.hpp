#pragma once

#include <atomic>
#include <csignal>
#include <functional>
#include <thread>

namespace drover::cli {

/// While it lives, the first Ctrl-C, SIGTERM or SIGHUP calls `cancel` on a thread of its own, and a
/// second ends the program at once. Create it on the main thread.
class Interrupts {
 public:
  explicit Interrupts(std::function<void()> cancel);
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts();

  /// The exit status that the signal calls for, or `otherwise` if none came.
  int status_or(int otherwise) const { return signal_ != 0 ? 128 + signal_ : otherwise; }

 private:
  sigset_t signals_{};
  std::atomic<int> signal_ = 0;
  std::atomic<bool> closing_ = false;
  std::thread thread_;
};

}  // namespace drover::cli
