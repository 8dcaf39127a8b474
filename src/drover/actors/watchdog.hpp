#pragma once

#include <drover/actors/context.hpp>

namespace drover {

/// Notices a turn that makes no progress. A model may think in silence for minutes, so a short
/// silence only tests whether its endpoint can be reached; a long one is a stall.
class Watchdog {
 public:
  struct Hooks {
    std::function<bool()> is_busy;  ///< Silence is no stall meanwhile.
    io::Job on_silence;             ///< Called now and then while it lasts, busy or not.
    std::function<void(const Error&)> on_failure;
  };

  Watchdog(Self& self, SessionHandle session, Hooks hooks);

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
  Hooks hooks_;
  bool running_ = false;
  Time last_progress_;
  std::optional<Time> probed_silence_;
  Timer timer_;
  Timer probe_deadline_;
};

}  // namespace drover
