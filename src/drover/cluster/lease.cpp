#include <drover/cluster/lease.hpp>

namespace drover::cluster {

Lease::State Lease::renew(std::string report) {
  const auto sent = now_();
  if (sent >= deadline_) return State::lost;
  const std::array renewal{Stream::Append{worker_, std::move(report), seq_}};
  const auto receipt = leases_.append(renewal).front();
  if (receipt.outcome == Stream::Outcome::unknown) return State::unsure;
  if (receipt.outcome == Stream::Outcome::stored) {
    if (now_() >= deadline_) return State::lost;
    seq_ = receipt.seq;
    deadline_ = sent + length_ * 4 / 5;
    stop_by_(deadline_);
    return State::renewed;
  }
  // Nobody else writes the key: either an unanswered renewal was stored, or the lease has expired.
  auto last = attempt([&] { return leases_.last(worker_); });
  if (!last.ok()) return State::unsure;
  const auto& found = last.value();
  if (!found) return State::lost;
  seq_ = found->seq;
  return State::unsure;
}

void Lease::give_up() {
  deadline_ = {};
  if (const auto last = leases_.last(worker_)) leases_.erase(worker_, last->seq + 1);
}

void Places::end(const SessionId& session, Time expected_until) {
  const auto found = places_.find(session);
  if (found != places_.end() && found->second.work > 0)
    found->second = {found->second.work - 1, expected_until};
}

bool Places::has_work(const SessionId& session) const {
  const auto found = places_.find(session);
  return found != places_.end() && found->second.work > 0;
}

std::size_t Places::taken(Time now) {
  std::erase_if(places_, [&](const auto& entry) {
    return entry.second.work == 0 && entry.second.until <= now;
  });
  return places_.size();
}

}  // namespace drover::cluster
