#pragma once

// A worker that has lost its lease must not rely on its own threads to stop Codex: they may be
// frozen. So the kernel kills it, Codex's keepers end all that it started, and a small parent
// process starts a new worker.

#include <drover/cluster/stream.hpp>

#include <csignal>
#include <ctime>

namespace drover::cluster {

/// Runs `work` in a child process, again and again until it returns or a signal asks for the end;
/// the child gets that signal. Gives its exit status. Call it before any thread has started.
///
/// What `work` throws the first time ends it all. Later, that is only reported.
int keep_running(const std::function<int()>& work);

/// Whether the parent has been stopped, which is meant for the worker.
bool is_warden_stopped();

/// Ends this process at once, for a new one to take its place.
[[noreturn]] void start_anew(const std::string& reason);

/// Has the kernel kill this process at a time, even while it is stopped. The time in which the
/// machine sleeps counts.
class DeadMansSwitch {
 public:
  DeadMansSwitch();
  DeadMansSwitch(const DeadMansSwitch&) = delete;
  DeadMansSwitch& operator=(const DeadMansSwitch&) = delete;
  ~DeadMansSwitch() { timer_delete(timer_); }

  void set(Time deadline);

 private:
  timer_t timer_{};
};

}  // namespace drover::cluster
