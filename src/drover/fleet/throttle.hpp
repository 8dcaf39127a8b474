#pragma once

#include <drover/messages/endpoint_info.hpp>
#include <drover/messages/tools.hpp>

#include <deque>
#include <set>

namespace drover::fleet {

using Time = std::chrono::steady_clock::time_point;

/// The end of a usage limit, on the clock that events show and on the one that timers use.
struct Reset {
  Event::Time shown;
  Time at;
};

/// An endpoint has met a request with a rate or usage limit.
struct Refusal {
  Error error;
  std::optional<Reset> reset{};
};

/// Learns how fast one endpoint takes turns. At first only a few at a time await its answer, and
/// more with each that it takes. A refusal pauses it; then one probe at a time goes out, further
/// and further apart. Behind the pause, turns start at the rate, and run in the number, that it was
/// seen to take, and both grow until it refuses again.
class Throttle {
 public:
  /// One turn's leave to send.
  struct Pass {
    Time sent{};
    std::size_t pause = 0;    ///< How many had begun by then.
    std::size_t company = 0;  ///< How many ran then, with itself.
    bool answered = false;    ///< It has been accepted or refused.
  };

  /// When the next turn may be sent; `Time::max()` if another must end first.
  Time ready_at() const;

  Pass send(Time now);
  void accepted(Pass& pass);
  void refused(Pass& pass, const Refusal& refusal, Time now);
  void ended(Pass pass);

  /// Another machine shares the endpoint, and was refused.
  void refused_elsewhere(const Refusal& refusal, Time now);

  /// Gives a usage limit its exact end.
  void learn_reset(const Reset& reset);

  /// Why it is paused. Null if it is not.
  const Refusal* pause() const { return phase_ >= Phase::paused ? &cause_ : nullptr; }

  /// Since when it has taken nothing.
  Time refusing_since() const { return refusing_since_.value_or(Time::max()); }

  bool is_open() const { return phase_ == Phase::open; }
  bool is_probing() const { return phase_ == Phase::probing; }

  void describe(EndpointInfo& info) const;

 private:
  enum class Phase : std::uint8_t { open, limited, paused, probing };

  /// Between two marks the endpoint took all that it would, which gives its rate.
  struct Mark {
    Time time;
    std::int64_t taken = 0;
  };

  void begin_pause(const Refusal& refusal, Time now);
  void resume();
  bool settle(Pass& pass);
  bool seems_crowded() const;
  std::optional<double> measured_rate() const;
  double rate() const;
  std::size_t window() const;

  Phase phase_ = Phase::open;
  Refusal cause_;
  Time until_{};  ///< Of the pause, or of the wait for a probe's answer.
  Duration backoff_{};
  Duration refusal_delay_{};
  std::optional<Time> refusing_since_;
  std::size_t pauses_ = 0;
  std::size_t refusals_ = 0;

  std::size_t running_ = 0;
  std::size_t peak_ = 0;       ///< The most that ran at once, and were not refused.
  std::size_t survivors_ = 0;  ///< Those that ran when the pause began, and were not refused.
  std::int64_t taken_ = 0;
  std::deque<Mark> marks_;
  std::multiset<Time> in_doubt_;  ///< When those were sent that may yet be refused.

  bool is_crowded_ = false;  ///< The limit seems to be on requests at once, not on their rate.
  bool probe_refused_ = false;
  std::size_t estimates_ = 0;  ///< How often in a row the rate has been measured.
  double last_pace_ = 0;       ///< When the pause began.
  double base_rate_ = 0;
  double successes_ = 0;  ///< Since the pause.
  Time next_send_{};
};

}  // namespace drover::fleet
