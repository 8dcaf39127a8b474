#include <drover/cluster/calls.hpp>
#include <drover/cluster/wire.hpp>
#include <drover/messages/text.hpp>

namespace drover::cluster {
namespace {

using namespace std::chrono_literals;

constexpr Duration first_repeat = 500ms;
constexpr Duration longest_repeat = 2s;
constexpr std::size_t bytes_per_extra_millisecond = 5000;

/// Longer than a caller that still waits can be silent.
constexpr Duration memory = 4 * patience;

void send(Nats& nats, const std::string& subject, Frame frame, const std::string& whole) {
  const auto size = nats.max_bytes() / 2;
  for (frame.count = whole.size() / size + 1; frame.place < frame.count; ++frame.place) {
    frame.bytes = whole.substr(frame.place * size, size);
    nats.publish({subject, encode(frame)});
  }
}

}  // namespace

std::optional<std::string> Assembly::add(Frame frame) {
  parts_[frame.place] = std::move(frame.bytes);
  if (parts_.size() < frame.count) return std::nullopt;
  std::string whole;
  for (const auto& part : std::exchange(parts_, {})) whole += part.second;
  return whole;
}

Caller::Caller(Nats& nats)
    : nats_(nats), subscription_(nats.subscribe(inbox_, [this](const Nats::Message& message) {
        auto frame = decode<Frame>(message.data);
        const std::lock_guard lock(mutex_);
        const auto found = calls_.find(frame.call);
        const auto call = found == calls_.end() ? nullptr : found->second.lock();
        if (!call || call->reply) return;
        call->reply = call->assembly.add(std::move(frame));
        if (call->reply) call->answered.notify_one();
      })) {}

std::optional<std::string> Caller::call(const std::string& subject, const std::string& request,
                                        const std::function<bool()>& is_alive,
                                        const std::function<void()>& sent) {
  const auto id = random_name();
  const auto call = std::make_shared<Call>();
  const std::shared_ptr<void> forgets(nullptr, [&](void*) {
    const std::lock_guard lock(mutex_);
    calls_.erase(id);
  });
  std::unique_lock lock(mutex_);
  calls_[id] = call;
  lock.unlock();
  send(nats_, subject, {id, inbox_}, request);
  sent();
  for (auto wait = first_repeat;; wait = std::min(2 * wait, longest_repeat)) {
    lock.lock();
    if (call->answered.wait_for(lock, wait + Duration(request.size() / bytes_per_extra_millisecond),
                                [&] { return call->reply.has_value(); })) {
      calls_.erase(id);
      return std::move(call->reply);
    }
    lock.unlock();
    if (!is_alive()) return std::nullopt;
    send(nats_, subject, {id, inbox_}, request);
  }
}

Callee::Callee(Nats& nats, const std::string& subject,
               std::function<void(std::string, Respond)> handler)
    : nats_(nats),
      handler_(std::move(handler)),
      subscription_(nats.subscribe(subject, [this](const Nats::Message& message) {
        on_frame(decode<Frame>(message.data));
      })) {}

void Callee::on_frame(Frame frame) {
  const auto now = Clock::now();
  const auto id = frame.call;
  const auto sender = frame.sender;
  std::unique_lock lock(mutex_);
  if (now >= next_sweep_) {
    next_sweep_ = now + patience;
    std::erase_if(calls_,
                  [&](const auto& entry) { return entry.second.last_heard + memory < now; });
  }
  auto& call = calls_[id];
  call.last_heard = now;
  if (call.is_whole) {
    const auto reply = frame.place == 0 ? call.reply : std::nullopt;
    lock.unlock();
    if (reply) send(nats_, sender, {id}, *reply);
    return;
  }
  auto request = call.assembly.add(std::move(frame));
  if (!request) return;
  call.is_whole = true;
  lock.unlock();
  handler_(std::move(*request), [this, id, sender](std::string reply) {
    send(nats_, sender, {id}, reply);
    const std::lock_guard keeping(mutex_);
    calls_[id] = {{}, true, std::move(reply), Clock::now()};
  });
}

}  // namespace drover::cluster
