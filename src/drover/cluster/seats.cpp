#include <drover/cluster/seats.hpp>
#include <drover/cluster/wire.hpp>
#include <drover/io/log.hpp>

#include <fmt/core.h>

#include <ranges>

namespace drover::cluster {
namespace {

constexpr Duration watch_interval{500};

/// News may have been lost, so a session with work is looked up after so long without any.
constexpr Duration silence = std::chrono::seconds(3);

}  // namespace

Seats::Seats(JetStream& streams, Archive& archive, Strands& strands, const LocalEngine& engine,
             Observer* observer, std::function<void(const SessionId&)> find_owner)
    : streams_(streams),
      archive_(archive),
      strands_(strands),
      loop_(engine.loop),
      submitter_(engine.settings.owner.value_or("")),
      observer_(observer),
      find_owner_(std::move(find_owner)),
      watching_(std::in_place, [this] { return watch(), watch_interval; }) {}

void Seats::close() {
  watching_.reset();
  all_news_.reset();
  std::unique_lock lock(mutex_);
  const auto all = std::exchange(seats_, {});
  lock.unlock();
}

void Seats::read(Request<ReadEvents> request) {
  if (!request.command.wait) return read_stored(std::move(request));
  const auto session = request.command.session;
  const bool is_open = with(session, [&](Seat& seat) {
    seat.readers.push_back(request);
    pass_on(session, seat);
  });
  if (!is_open) request.then(Error{ErrorCode::closed, "the session is closed"});
}

void Seats::read_stored(Request<ReadEvents> request) {
  request.command.wait = false;
  strands_.post([this, request = std::move(request)] {
    request.then(attempt([&] { return archive_.answer(request.command); }));
  });
}

void Seats::follow_all() {
  all_news_ = subscribe("*");
  for (const auto& session : archive_.active()) {
    const std::lock_guard lock(mutex_);
    plan_check(session, seats_[session]);
  }
}

void Seats::follow(const SessionId& session, SessionSettings settings) {
  auto news = subscribe(key_of(session));
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = seats_.try_emplace(session);
  if (!is_new)
    throw Failure(ErrorCode::session_busy,
                  fmt::format("session `{}` is open already", session.value));
  entry->second.settings = std::move(settings);
  entry->second.news = std::move(news);
}

void Seats::placed(const std::string& worker, const SessionOpened& opened) {
  with(opened.session, [&](Seat& seat) {
    seat.worker = worker;
    if (observer_ == nullptr) learn(opened.session, seat, opened.last_seq, opened.turns);
  });
}

std::map<std::string, std::size_t> Seats::count_by_worker() {
  const std::lock_guard lock(mutex_);
  std::map<std::string, std::size_t> counts;
  for (const auto& seat : std::views::values(seats_)) ++counts[seat.worker];
  return counts;
}

Nats::Subscription Seats::subscribe(const std::string& key) {
  return streams_.nats().subscribe(
      news_subject(streams_, key),
      [this](const Nats::Message& message) { hear(decode<News>(message.data)); });
}

void Seats::hear(News news) {
  const auto& session = news.session;
  const std::lock_guard lock(mutex_);
  const bool is_release = news.kind == News::Kind::released;
  if (!seats_.contains(session) && (observer_ == nullptr || is_release)) return;
  auto& seat = seats_[session];
  seat.last_heard = Clock::now();
  seat.worker = is_release ? "" : news.worker;
  for (const auto& event : news.events) {
    if (event.as<TurnQueued>() != nullptr) seat.unfinished.insert(event.turn);
    if (event.as<TurnFinished>() != nullptr) seat.unfinished.erase(event.turn);
    if (event.as<TurnQueued>() != nullptr) seat.turns.insert(event.turn);
  }
  seat.recent.add(news.last_seq, std::move(news.events));
  if (news.kind == News::Kind::crashed && seat.told)
    tell_observer([session](Observer& observer) { observer.crashed({session}); });
  if (is_release) plan_check(session, seat);
  pass_on(session, seat);
}

void Seats::learn(const SessionId& session, Seat& seat, std::uint64_t last_seq,
                  const std::vector<TurnInfo>& turns) {
  const bool is_latest = last_seq >= seat.recent.last_seq();
  for (const auto& turn : turns) {
    seat.turns.insert(turn.id);
    if (turn.status) seat.unfinished.erase(turn.id);
    if (!turn.status && (is_latest || seat.unfinished.empty())) seat.unfinished.insert(turn.id);
  }
  seat.recent.add(last_seq);
  pass_on(session, seat);
}

void Seats::pass_on(const SessionId& session, Seat& seat) {
  for (auto& reader : std::exchange(seat.readers, {})) {
    if (auto batch = seat.recent.take(reader.command.after)) {
      reader.then(std::move(*batch));
    } else if (reader.command.after < seat.recent.last_seq()) {
      read_stored(std::move(reader));
    } else {
      seat.readers.push_back(std::move(reader));
    }
  }
  if (observer_ == nullptr) return;
  while (const auto batch = seat.told ? seat.recent.take(*seat.told) : std::nullopt)
    tell_events(session, seat, *batch);
  if (!seat.told || *seat.told < seat.recent.last_seq()) plan_check(session, seat);
}

void Seats::tell_events(const SessionId& session, Seat& seat, const EventBatch& batch) {
  seat.told = batch.events->back().seq;
  tell_observer([session, batch](Observer& observer) { observer.stored(session, *batch.events); });
}

void Seats::tell_observer(std::function<void(Observer&)> news) {
  loop_.post([observer = observer_, news = std::move(news)] { news(*observer); });
}

bool Seats::look_up(const SessionId& session) {
  auto found = attempt([&] { return archive_.standing(session); });
  if (!found.ok() && found.error().code == ErrorCode::not_found) return leave(session), false;
  const auto& standing = found.value();
  const auto& info = standing.info;
  const bool waits = standing.worker.empty() && info.unfinished_turns > 0 &&
                     (observer_ == nullptr || info.owner == submitter_);
  std::unique_lock lock(mutex_);
  if (observer_ != nullptr && !standing.worker.empty()) seats_[session];
  while (seats_.contains(session)) {
    auto& seat = seats_.at(session);
    if (observer_ != nullptr && !seat.told) {
      seat.told = info.last_seq;
      tell_observer([standing](Observer& observer) {
        observer.opened(standing.info.id, standing.info.turns, standing.calls);
      });
    }
    const auto told = seat.told.value_or(info.last_seq);
    if (told >= info.last_seq) {
      seat.worker = standing.worker;
      seat.submitter = info.owner;
      seat.last_heard = Clock::now();
      learn(session, seat, info.last_seq, info.turns);
      break;
    }
    lock.unlock();
    const auto batch = archive_.answer(ReadEvents{session, told, false});
    if (batch.events->empty()) return leave(session), false;
    lock.lock();
    if (const auto still = seats_.find(session);
        still != seats_.end() && still->second.told == told)
      tell_events(session, still->second, batch);
  }
  lock.unlock();
  if (observer_ != nullptr && standing.worker.empty() && !waits) leave(session);
  return waits;
}

void Seats::plan_check(const SessionId& session, Seat& seat) {
  if (std::exchange(seat.is_to_be_checked, true)) return;
  strands_.post(session, [this, session](const auto&) {
    try {
      check(session);
    } catch (const Failure& failure) {
      if (failure.error().code == ErrorCode::storage_error) fail_readers(session, failure.error());
      throw;
    }
  });
}

void Seats::check(const SessionId& session) {
  if (!with(session, [](Seat& seat) { seat.is_to_be_checked = false; })) return;
  if (!look_up(session)) return;
  const auto placed = attempt([&] { return find_owner_(session), Done{}; });
  // A worker that refuses it may have ended its turns. If not, a server tries again.
  if (placed.ok() || placed.error().code == ErrorCode::closed || !look_up(session)) return;
  io::log_error("its turns cannot go on: " + placed.error().message, session);
  fail_readers(session, placed.error());
}

void Seats::fail_readers(const SessionId& session, const Error& error) {
  with(session, [&](Seat& seat) {
    for (const auto& reader : std::exchange(seat.readers, {})) reader.then(error);
  });
}

void Seats::leave(const SessionId& session) {
  std::unique_lock lock(mutex_);
  const auto entry = seats_.extract(session);
  if (entry && entry.mapped().told)
    tell_observer([session](Observer& observer) { observer.closed(session); });
  // Ending its subscription waits for a handler, which may want the lock.
  lock.unlock();
  if (!entry) return;
  for (const auto& reader : entry.mapped().readers)
    reader.then(Error{ErrorCode::closed, "the session is closed"});
}

void Seats::watch() {
  archive_.forget_unused();
  if (const std::lock_guard lock(mutex_); seats_.empty()) return;
  const auto asked = Clock::now();
  auto workers = attempt([&] { return streams_.leases().keys({}); });
  const std::lock_guard lock(mutex_);
  if (!workers.ok()) {
    for (auto& seat : std::views::values(seats_)) {
      for (const auto& reader : std::exchange(seat.readers, {})) reader.then(workers.error());
    }
    throw Failure(workers.error());
  }
  const auto alive = workers.value() | std::ranges::to<std::set>();
  for (auto& [session, seat] : seats_) {
    if (seat.last_heard > asked) continue;
    const bool is_orphan = !seat.worker.empty() && !alive.contains(seat.worker);
    const bool expects_news = !seat.unfinished.empty() || (observer_ != nullptr && !seat.told);
    if (is_orphan || (expects_news && seat.last_heard + silence < asked)) plan_check(session, seat);
  }
}

}  // namespace drover::cluster
