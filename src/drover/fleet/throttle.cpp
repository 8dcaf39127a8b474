#include <drover/fleet/throttle.hpp>

#include <algorithm>
#include <cmath>
#include <utility>

// The weights here were fitted to the endpoints that `tests/unit/throttle_test.cpp` models.

namespace drover::fleet {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr Duration first_rate_backoff = 100ms;
constexpr Duration first_quota_backoff = 1s;
constexpr Duration longest_backoff = 30s;

/// A refusal comes much sooner than a model's first output, so silence for this long means yes.
constexpr Duration refusal_wait = 400ms;

/// How much longer a probe waits for a turn to make room.
constexpr Duration room_wait = 3s;

/// After so long with nothing to send, what was learnt no longer holds.
constexpr Duration memory = 2min;

/// A rate is measured over at least so many turns, and over more where it can be.
constexpr std::int64_t least_sample = 3;
constexpr std::int64_t good_sample = 10;
constexpr std::size_t kept_marks = 16;

/// Turns a second, at which an endpoint restarts whose rate is not known.
constexpr double first_rate = 10;

/// Turns a second, past which pacing holds nothing back.
constexpr double unlimited_rate = 2000;

bool is_quota(const Refusal& refusal) {
  return refusal.error.code == ErrorCode::usage_limit_exceeded;
}

/// Near 0 for the first fifty successes, which keeps refusals rare; then steep, in case the limit
/// is gone.
double surge(double successes) { return std::pow(successes / 150, 6); }

/// So many turns may await the answer of an open endpoint. A limit would refuse them all.
double most_in_doubt(double taken) { return 6 + std::pow(taken / 25, 2); }

}  // namespace

double Throttle::rate() const {
  if (estimates_ == 0) return base_rate_ * std::pow(1.17, std::min(successes_, 200.0));
  // The first estimate includes a pause and a slow start, so it is likely to be low.
  const auto doubt = estimates_ == 1 ? successes_ / 90 : 0;
  return base_rate_ * (1 + doubt + std::pow(successes_ / 150, 2) + surge(successes_));
}

std::size_t Throttle::window() const {
  const auto base = static_cast<double>(std::max<std::size_t>(survivors_, 1));
  const auto more = is_crowded_ ? std::pow(successes_ / 60, 2) : successes_;
  return static_cast<std::size_t>(std::min(base * (1 + surge(successes_ / 2)) + more, 1e9));
}

bool Throttle::seems_crowded() const {
  return !is_quota(cause_) && !probe_refused_ && survivors_ >= 1 && 2 * survivors_ >= peak_;
}

Time Throttle::ready_at() const {
  if (phase_ == Phase::open) {
    const auto doubtful = static_cast<double>(in_doubt_.size());
    const bool has_room = doubtful + 1 <= most_in_doubt(static_cast<double>(taken_) - doubtful);
    return has_room ? Time{} : *in_doubt_.begin() + refusal_wait;
  }
  // A probe that is refused although a turn has made room rules out a limit on requests at once.
  if (phase_ != Phase::limited && seems_crowded() && running_ >= survivors_)
    return phase_ == Phase::paused ? until_ + room_wait : Time::max();
  if (phase_ != Phase::limited) return until_;
  return running_ < window() ? next_send_ : Time::max();
}

Throttle::Pass Throttle::send(Time now) {
  if (phase_ == Phase::probing) resume();
  const auto slack = now - std::max(until_, next_send_);
  if (phase_ != Phase::open && running_ == 0 && slack > 1s) {
    // The endpoint would have taken more meanwhile.
    marks_.clear();
    if (slack > memory) {
      refusing_since_.reset();
      backoff_ = {};
    }
    if (slack > memory && phase_ == Phase::limited) phase_ = Phase::open;
  }
  if (phase_ == Phase::paused) {
    phase_ = Phase::probing;
    // Here too, silence means yes.
    until_ = now + (is_quota(cause_) ? longest_backoff : 2 * refusal_delay_ + 20ms);
    next_send_ = now;
  } else if (phase_ == Phase::limited) {
    const auto gap = std::chrono::round<Time::duration>(Seconds(1 / rate()));
    // A timer that is a little late does not delay the turns behind.
    next_send_ = std::max(next_send_, now - gap / 2) + gap;
  }
  in_doubt_.erase(in_doubt_.begin(), in_doubt_.upper_bound(now - refusal_wait));
  in_doubt_.insert(now);
  ++running_;
  ++taken_;
  return {now, pauses_, running_};
}

/// Tells whether this is the first that is heard of the turn.
bool Throttle::settle(Pass& pass) {
  if (std::exchange(pass.answered, true)) return false;
  in_doubt_.extract(pass.sent);
  return true;
}

void Throttle::accepted(Pass& pass) {
  settle(pass);
  peak_ = std::max(peak_, std::min(pass.company, running_));
  if (!is_quota(cause_)) refusing_since_.reset();
  if (pass.pause != pauses_ || phase_ == Phase::open || phase_ == Phase::paused) return;
  if (phase_ == Phase::probing) resume();
  refusing_since_.reset();
  backoff_ = {};
  ++successes_;
  if (rate() > unlimited_rate && window() > 2 * peak_ && successes_ > 300) phase_ = Phase::open;
}

void Throttle::refused(Pass& pass, const Refusal& refusal, Time now) {
  ++refusals_;
  const bool was_first_request = settle(pass);
  if (was_first_request) {
    --taken_;
    const auto delay = std::chrono::ceil<Duration>(now - pass.sent);
    refusal_delay_ = std::min(std::max(delay, refusal_delay_ / 2), longest_backoff);
  }
  if (phase_ < Phase::paused) {
    survivors_ = running_ - 1;
    probe_refused_ = false;
    last_pace_ = phase_ == Phase::limited && estimates_ > 0 ? rate() : 0;
    marks_.push_back({now, taken_});
    if (marks_.size() > kept_marks) marks_.pop_front();
    return begin_pause(refusal, now);
  }
  if (phase_ == Phase::probing && pass.pause == pauses_) {
    probe_refused_ = true;
    return begin_pause(refusal, now);
  }

  // It was under way when the pause began.
  survivors_ -= std::min<std::size_t>(survivors_, 1);
  if (was_first_request && !marks_.empty()) --marks_.back().taken;
  if (is_quota(refusal) && !is_quota(cause_)) begin_pause(refusal, now);
  if (refusal.reset) learn_reset(*refusal.reset);
}

void Throttle::refused_elsewhere(const Refusal& refusal, Time now) {
  if (phase_ == Phase::paused && (is_quota(cause_) || !is_quota(refusal))) {
    if (refusal.reset) learn_reset(*refusal.reset);
    return;
  }
  // What runs here says nothing of a limit that all machines share.
  survivors_ = 0;
  begin_pause(refusal, now);
}

void Throttle::ended(Pass pass) {
  settle(pass);
  --running_;
  // A probe that says nothing of the endpoint makes room for another.
  if (phase_ == Phase::probing && pass.pause == pauses_) {
    phase_ = Phase::paused;
    until_ = pass.sent;
  }
}

void Throttle::begin_pause(const Refusal& refusal, Time now) {
  phase_ = Phase::paused;
  ++pauses_;
  cause_ = {refusal.error};
  auto least = is_quota(refusal) ? first_quota_backoff : first_rate_backoff;
  if (estimates_ > 0) least = std::max(least, std::chrono::ceil<Duration>(Seconds(1 / base_rate_)));
  backoff_ = std::min(std::max(backoff_ * 7 / 3, least), longest_backoff);
  if (!refusing_since_) refusing_since_ = now;
  until_ = now + backoff_;
  if (is_quota(refusal)) marks_.clear();
  if (refusal.reset) learn_reset(*refusal.reset);
}

void Throttle::learn_reset(const Reset& reset) {
  if (phase_ != Phase::paused || !is_quota(cause_)) return;
  if (cause_.reset && cause_.reset->shown >= reset.shown) return;
  cause_.reset = reset;
  until_ = std::max(until_, reset.at);
  refusing_since_ = std::max(refusing_since(), reset.at);
}

std::optional<double> Throttle::measured_rate() const {
  if (marks_.empty()) return std::nullopt;
  auto first = marks_.rbegin();
  const auto sample = [&] { return marks_.back().taken - first->taken; };
  while (std::next(first) != marks_.rend() && sample() < good_sample) ++first;
  if (sample() < least_sample) return std::nullopt;
  const auto span = std::max<Seconds>(marks_.back().time - first->time, first_rate_backoff);
  return static_cast<double>(sample()) / span.count();
}

void Throttle::resume() {
  phase_ = Phase::limited;
  successes_ = 0;
  is_crowded_ = seems_crowded();
  if (is_crowded_) peak_ = survivors_;

  const auto measured = is_crowded_ ? std::nullopt : measured_rate();
  estimates_ = measured ? estimates_ + 1 : 0;
  if (measured) {
    // The truth lies nearer the last pace if the mean has risen, since much of its span was then
    // below the limit; or if a probe was refused, as by a limit that saves no unused requests.
    const auto weight = *measured > 1.1 * base_rate_ ? 0.85 : probe_refused_ ? 0.4 : 0;
    base_rate_ = *measured + weight * std::max(last_pace_ - *measured, 0.0);
  } else {
    base_rate_ = first_rate * (is_crowded_ ? std::min(static_cast<double>(survivors_), 5.0) : 1);
  }

  next_send_ += std::chrono::round<Time::duration>(Seconds(1 / rate()));
}

void Throttle::describe(EndpointInfo& info) const {
  info.refusals = refusals_;
  if (phase_ == Phase::limited) {
    info.state = EndpointState::limited;
    if (is_crowded_) info.concurrency = window();
    if (rate() < unlimited_rate) info.turns_per_second = std::round(rate() * 100) / 100;
  } else if (phase_ != Phase::open) {
    info.state = EndpointState::paused;
    info.reason = cause_.error;
    if (cause_.reset) info.resets = cause_.reset->shown;
  }
}

}  // namespace drover::fleet
