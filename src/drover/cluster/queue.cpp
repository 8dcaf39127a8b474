#include <drover/cluster/queue.hpp>
#include <drover/cluster/wire.hpp>

#include <ranges>
#include <thread>

namespace drover::cluster {
namespace {

using namespace std::chrono_literals;

constexpr Duration pull_time = 1s;

}  // namespace

Tickets::Tickets(JetStream& streams)
    : streams_(streams),
      subscription_(streams.nats().subscribe(inbox_, [this](const Nats::Message& message) {
        const auto offer = decode<Offer>(message.data);
        bool is_wanted = false;
        {
          const std::lock_guard lock(mutex_);
          const auto [first, last] = waits_.equal_range(offer.session);
          for (auto& wait : std::ranges::subrange(first, last) | std::views::values) {
            is_wanted |= wait.worker.empty();
            if (wait.worker.empty()) wait.worker = offer.worker;
            wait.over.notify_one();
          }
        }
        streams_.nats().publish({message.reply, encode(is_wanted)});
      })) {}

std::string Tickets::find_worker(const SessionId& session, Duration time) {
  std::unique_lock lock(mutex_);
  const auto entry = waits_.emplace(std::piecewise_construct, std::tuple(session), std::tuple());
  auto& wait = entry->second;
  lock.unlock();
  const auto sent = attempt([&] {
    return settle(streams_.queue(), {{key_of(session), encode(Ticket{inbox_, session})}});
  });
  lock.lock();
  if (sent.ok())
    wait.over.wait_for(lock, time, [&] { return has_given_up_ || !wait.worker.empty(); });
  auto worker = std::move(wait.worker);
  waits_.erase(entry);
  if (!sent.ok()) throw Failure(sent.error());
  if (worker.empty() && has_given_up_)
    throw Failure(ErrorCode::closed, "the session was still waiting for a worker");
  return worker;
}

void Tickets::give_up() {
  const std::lock_guard lock(mutex_);
  has_given_up_ = true;
  for (auto& entry : waits_) entry.second.over.notify_one();
}

Puller::Puller(JetStream& streams, std::string worker)
    : streams_(streams),
      worker_(std::move(worker)),
      subscription_(streams.nats().subscribe(inbox_, [this](Nats::Message message) {
        const std::lock_guard lock(mutex_);
        messages_.push_back(std::move(message));
        arrived_.notify_one();
      })) {}

void Puller::pull(const std::function<bool(const SessionId&)>& keep,
                  const std::function<void(const SessionId&)>& free) {
  const auto start = Clock::now();
  std::unique_lock lock(mutex_);
  if (messages_.empty()) {
    lock.unlock();
    streams_.pull(inbox_, pull_time);
    lock.lock();
    if (!arrived_.wait_for(lock, pull_time + 100ms, [&] { return !messages_.empty(); })) return;
  }
  const auto message = std::move(messages_.front());
  messages_.pop_front();
  lock.unlock();
  // NATS may refuse at once, as while the queue has no leader.
  if (!message.status.empty()) return std::this_thread::sleep_until(start + pull_time / 10);

  const auto ticket = decode<Ticket>(message.data);
  if (!keep(ticket.session)) return streams_.nats().publish({message.reply, "-NAK"});
  const auto answer =
      streams_.nats().request({{ticket.inbox, encode(Offer{ticket.session, worker_})}}, 1s).front();
  if (!answer) return;
  streams_.nats().publish({message.reply});
  // With a status, the front is gone.
  if (!answer->status.empty() || !decode<bool>(answer->data)) free(ticket.session);
}

}  // namespace drover::cluster
