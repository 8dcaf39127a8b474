#pragma once

#include <drover/actors/context.hpp>

namespace drover {

/// Notices a turn that makes no progress. A model may think in silence for minutes, so a short
/// silence only tests whether its endpoint can be reached; a long one is a stall.
class Watchdog {
 public:
  /// Silence does not count while `is_busy`.
  Watchdog(Self& self, SessionHandle session, std::function<bool()> is_busy,
           std::function<void(const Error&)> on_failure);

  void start();
  void stop();

  /// Cheap enough for every delta.
  void progress() { last_progress_ = self_.now(); }

 private:
  using Time = std::chrono::steady_clock::time_point;

  void check();
  void probe();
  void on_probed(Time silent_since, bool reachable);

  Self& self_;
  SessionHandle session_;
  std::function<bool()> is_busy_;
  std::function<void(const Error&)> on_failure_;
  bool running_ = false;
  Time last_progress_;
  std::optional<Time> probed_silence_;
  Timer timer_;
  Timer probe_deadline_;
};

}  // namespace drover
