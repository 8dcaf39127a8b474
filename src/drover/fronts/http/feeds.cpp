#include <drover/fronts/http/feeds.hpp>

#include <algorithm>
#include <ranges>

namespace drover::http {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t max_reads = 4;

/// Each quiet reader is visited about so often, a few at a time so as not to hold up the loop.
constexpr Duration visit_interval = std::chrono::seconds(15);
constexpr std::size_t visits_at_once = 32;

/// Only a visit finds what another process has written, so a few readers get one far more often.
constexpr Duration longest_pause = std::chrono::milliseconds(250);

void drop_expired(auto& readers) {
  readers.erase(std::ranges::remove_if(readers, &std::weak_ptr<Subscription>::expired).begin(),
                readers.end());
}

}  // namespace

class Subscription {
 public:
  enum class State : std::uint8_t { live, behind, ended };

  SessionId session;
  std::uint64_t after;
  bool follows;
  Sink& sink;
  State state = State::behind;
  bool has_missed = false;  ///< Events were stored since its read of the journal began.
  Clock::time_point last_sent = Clock::now();

  void take(std::span<const Event> events) {
    sink.deliver(session, events);
    after = events.back().seq;
    last_sent = Clock::now();
  }

  void end() {
    if (std::exchange(state, State::ended) != State::ended) sink.end(session);
  }
};

using State = Subscription::State;

std::shared_ptr<Subscription> Feeds::subscribe(const SessionId& session, std::uint64_t after,
                                               bool follow, Sink& sink) {
  auto reader = std::make_shared<Subscription>(Subscription{session, after, follow, sink});
  const bool is_first = topics_.empty();
  auto& readers = topics_[session.value];
  if (readers.size() == readers.capacity()) drop_expired(readers);
  readers.push_back(reader);
  if (is_first) plan_round();
  catch_up(reader);
  return reader;
}

void Feeds::publish(const SessionId& session, const std::vector<Event>& events) {
  const auto topic = topics_.find(session.value);
  if (topic == topics_.end()) return;
  for (const auto& entry : topic->second) {
    const auto reader = entry.lock();
    if (!reader) continue;
    reader->has_missed = true;
    // A read of the journal can be ahead of this call.
    if (reader->state != State::live || reader->after >= events.back().seq) continue;
    reader->after + 1 == events.front().seq && !reader->sink.is_full() ? reader->take(events)
                                                                       : catch_up(reader);
  }
}

void Feeds::opened(const SessionId& session) {
  const auto topic = topics_.find(session.value);
  if (topic == topics_.end()) return;
  for (const auto& entry : topic->second) {
    const auto reader = entry.lock();
    if (!reader) continue;
    reader->has_missed = true;
    if (reader->state == State::live) catch_up(reader);
  }
}

void Feeds::catch_up(const std::shared_ptr<Subscription>& reader) {
  reader->state = State::behind;
  behind_.push_back(reader);
  start_reads();
}

void Feeds::start_reads() {
  for (; !behind_.empty() && reads_ < max_reads; behind_.pop_front()) {
    const auto reader = behind_.front().lock();
    if (!reader || reader->state == State::ended) continue;
    if (reader->sink.is_full()) {
      reader->sink.stalled_.push_back(reader);
      continue;
    }
    ++reads_;
    reader->has_missed = false;
    port_.send(ReadEvents{reader->session, reader->after, false, true},
               [this, weak = std::weak_ptr(reader)](Result<EventBatch> batch) {
                 --reads_;
                 if (const auto still = weak.lock(); still && still->state != State::ended)
                   on_read(still, std::move(batch));
                 start_reads();
               });
  }
}

void Feeds::on_read(const std::shared_ptr<Subscription>& reader, Result<EventBatch> batch) {
  if (!batch.ok()) return reader->end();
  const auto& events = *batch.value().events;
  if (!events.empty()) reader->take(events);
  if (!events.empty() || (reader->has_missed && reader->follows)) return catch_up(reader);
  if (!reader->follows) return reader->end();
  reader->state = State::live;
}

void Feeds::resume(Sink& sink) {
  std::ranges::move(std::exchange(sink.stalled_, {}), std::back_inserter(behind_));
  start_reads();
}

void Feeds::end(const SessionId& session) {
  const auto topic = topics_.find(session.value);
  if (topic == topics_.end()) return;
  const auto readers = std::move(topic->second);
  topics_.erase(topic);
  for (const auto& entry : readers) {
    if (const auto reader = entry.lock()) reader->end();
  }
}

void Feeds::end_all() {
  for (const auto& topic : Topics(topics_)) end({topic.first});
  round_.cancel();
}

bool Feeds::has_readers() const {
  return std::ranges::any_of(topics_, [](const auto& topic) {
    return std::ranges::any_of(topic.second, [](const auto& reader) { return !reader.expired(); });
  });
}

void Feeds::plan_round() {
  if (topics_.empty()) return;
  const auto rounds = static_cast<Duration::rep>(topics_.size() / visits_at_once + 1);
  round_.set(std::min(visit_interval / rounds, longest_pause), [this] { make_round(); });
}

void Feeds::make_round() {
  if (to_visit_.empty())
    std::ranges::copy(std::views::keys(topics_), std::back_inserter(to_visit_));
  for (std::size_t count = 0; !to_visit_.empty() && count < visits_at_once;
       ++count, to_visit_.pop_back()) {
    const auto topic = topics_.find(to_visit_.back());
    if (topic == topics_.end()) continue;
    drop_expired(topic->second);
    for (const auto& entry : topic->second) {
      const auto reader = entry.lock();
      if (reader->state != State::live) continue;
      if (Clock::now() - reader->last_sent >= visit_interval) {
        reader->last_sent = Clock::now();
        reader->sink.keep_alive();
      }
      if (!is_open_(reader->session)) catch_up(reader);
    }
    if (topic->second.empty()) topics_.erase(topic);
  }
  plan_round();
}

}  // namespace drover::http
