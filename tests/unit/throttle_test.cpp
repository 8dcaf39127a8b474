#include <drover/fleet/throttle.hpp>

#include <support/checks.hpp>

#include <list>

using namespace drover;
using namespace drover::fleet;
using namespace drover::test;

namespace {

using Seconds = std::chrono::duration<double>;

const Refusal too_fast{{ErrorCode::rate_limit_exceeded, "slow down"}};
const Refusal no_quota{{ErrorCode::usage_limit_exceeded, "no more"}};

struct Limit {
  enum Kind : std::uint8_t { bucket, window, at_once };

  Kind kind = bucket;
  double amount = 0;  ///< A second, or at once.
  double burst = 0;
  double latency = 0;  ///< The mean, in seconds.
};

/// 500 turns, 64 at once, against a modelled endpoint.
class Trial {
 public:
  Trial(const Limit& limit, unsigned seed) : limit_(limit), dice_(seed), tokens_(limit.burst) {
    while (done_ < turns) step();
  }

  double refused_share() const { return refused_ / (refused_ + turns); }

  double share_of_rate() const {
    if (limit_.kind == Limit::at_once) return busy_ / limit_.amount / now_;
    return (turns - (limit_.kind == Limit::bucket ? limit_.burst : limit_.amount)) / limit_.amount /
           last_taken_;
  }

 private:
  static constexpr int turns = 500;

  Time time() const { return Time(std::chrono::round<Time::duration>(Seconds(now_ + 1000))); }
  double between(double low, double high) {
    return low + (high - low) * static_cast<double>(dice_.below(1000)) / 1000;
  }
  void after(double delay, std::function<void()> job) {
    agenda_.emplace(now_ + delay, std::move(job));
  }

  void step() {
    for (; ready_ > 0 && throttle_.ready_at() <= time(); --ready_)
      after(between(0.008, 0.03),
            [this, &pass = passes_.emplace_back(throttle_.send(time()))] { arrive(pass); });
    const auto due = Seconds(throttle_.ready_at() - time()).count() + 0.001;
    if (ready_ > 0 && (agenda_.empty() || now_ + due < agenda_.begin()->first)) after(due, [] {});
    const auto next = agenda_.extract(agenda_.begin());
    now_ = next.key();
    next.mapped()();
  }

  bool takes_one() {
    if (limit_.kind == Limit::at_once) return in_flight_ < limit_.amount;
    if (limit_.kind == Limit::bucket) {
      tokens_ = std::min(limit_.burst, tokens_ + (now_ - last_seen_) * limit_.amount);
    } else if (std::floor(now_) > std::floor(last_seen_)) {
      tokens_ = limit_.amount;
    }
    last_seen_ = now_;
    if (tokens_ < 1) return false;
    --tokens_;
    return true;
  }

  void arrive(Throttle::Pass& pass) {
    if (!takes_one()) {
      ++refused_;
      return after(between(0.003, 0.01), [this, &pass] {
        throttle_.refused(pass, too_fast, time());
        throttle_.ended(pass);
        ++ready_;
      });
    }
    const auto latency = limit_.latency * between(0.5, 1.5);
    busy_ += latency;
    last_taken_ = now_;
    ++in_flight_;
    after(latency, [this] { --in_flight_; });
    after(latency + 0.003, [this, &pass] { throttle_.accepted(pass); });
    after(latency + 0.008, [this, &pass] {
      throttle_.ended(pass);
      if (++done_ + 64 <= turns) ++ready_;
    });
  }

  Limit limit_;
  Dice dice_;
  Throttle throttle_;
  std::list<Throttle::Pass> passes_;
  std::multimap<double, std::function<void()>> agenda_;
  double now_ = 0;
  double tokens_;
  double last_seen_ = 0;
  double last_taken_ = 0;
  double busy_ = 0;
  double refused_ = 0;
  int in_flight_ = 0;
  int ready_ = 64;
  int done_ = 0;
};

}  // namespace

TEST_CASE("the throttle finds what an endpoint takes") {
  const auto limit = GENERATE(values<Limit>({{Limit::bucket, 20, 20, 0.002},
                                             {Limit::bucket, 20, 5, 0.002},
                                             {Limit::bucket, 15, 15, 1},
                                             {Limit::bucket, 2, 2, 0.002},
                                             {Limit::bucket, 1, 60, 5},
                                             {Limit::window, 10, 10, 0.05},
                                             {Limit::window, 20, 20, 0.002},
                                             {Limit::at_once, 1, 0, 0.5},
                                             {Limit::at_once, 8, 0, 0.5},
                                             {Limit::at_once, 24, 0, 3}}));
  constexpr unsigned seeds = 5;
  double rate = 0;
  double refused = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    const Trial trial(limit, seed);
    rate += trial.share_of_rate() / seeds;
    refused += trial.refused_share() / seeds;
  }
  CAPTURE(limit.kind, limit.amount, limit.burst);
  CHECK(rate >= 0.9);
  // Only probes can find where a window ends.
  CHECK(refused < (limit.kind == Limit::window ? 0.06 : 0.05));
}

TEST_CASE("a silent endpoint gets a few turns at first, and thousands within seconds") {
  Throttle throttle;
  const auto start = Time(1h);
  int turns = 0;
  for (; throttle.ready_at() <= start; ++turns) throttle.send(start);
  CHECK(turns == 6);
  auto now = start;
  for (; turns < 10'000; ++turns) throttle.send(now = std::max(now, throttle.ready_at()));
  CHECK(now - start < 10s);
}

TEST_CASE("an exhausted quota gets one probe at a time, ever later, and restarts staggered") {
  Throttle throttle;
  auto now = Time(1h);
  auto pass = throttle.send(now);
  std::vector<std::int64_t> waits;
  for (int i = 0; i < 6; ++i) {
    throttle.refused(pass, no_quota, now);
    throttle.ended(pass);
    waits.push_back(std::chrono::round<std::chrono::seconds>(throttle.ready_at() - now).count());
    pass = throttle.send(now = throttle.ready_at());
    CHECK(throttle.ready_at() == now + 30s);
  }
  CHECK(waits == std::vector<std::int64_t>{1, 2, 5, 13, 30, 30});

  throttle.accepted(pass);
  CHECK(throttle.pause() == nullptr);
  CHECK(throttle.ready_at() == now + 100ms);
  throttle.ended(pass);
  int turns = 0;
  for (; !throttle.is_open() && turns < 1000; ++turns) {
    pass = throttle.send(now = std::max(now, throttle.ready_at()));
    throttle.accepted(pass);
    throttle.ended(pass);
  }
  CHECK(turns < 1000);
}
