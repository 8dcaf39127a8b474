#include <drover/cluster/replica.hpp>
#include <drover/cluster/wire.hpp>

#include <fmt/core.h>

#include <ranges>

namespace drover::cluster {
namespace {

constexpr Duration unused_time = std::chrono::minutes(5);

/// A checkpoint's fields are its `seq` and, unless they are as in the last, its files.
void add_checkpoint(Replica::State& state, const io::Write& write) {
  if (write.kind != io::Write::Kind::workspace) return;
  auto next = write.fields.size() > 1 ? decode<Checkpoint>(write.fields[1]) : *state.checkpoint;
  next.seq = std::stoull(write.fields.at(0));
  state.checkpoint = std::make_shared<const Checkpoint>(std::move(next));
}

}  // namespace

Replica::Replica(SessionLog& log, Stream& spending, const LocalEngine& engine, std::string worker,
                 std::function<void(const Error&)> on_failure)
    : log_(log),
      ledger_(spending, worker),
      engine_(engine),
      worker_(std::move(worker)),
      on_failure_(std::move(on_failure)) {
  engine_.write([this](io::Store& store) { store.set_mirror(this); });
}

Replica::~Replica() {
  attempt([&] { return engine_.write([](auto& store) { store.set_mirror(nullptr); }), Done{}; });
}

Replica::Held Replica::hold(const SessionId& session) {
  std::unique_lock lock(mutex_);
  auto& entry = copies_[session];
  if (!entry) entry = std::make_shared<Copy>();
  const auto copy = entry;
  copy->last_used = Clock::now();
  lock.unlock();
  return {copy, std::unique_lock(copy->turn)};
}

bool Replica::is_mine(const Copy& copy) const {
  return !worker_.empty() && copy.state.head.title.worker == worker_;
}

Replica::State Replica::state(const SessionId& session) {
  const std::lock_guard lock(mutex_);
  const auto found = copies_.find(session);
  return found == copies_.end() ? State{} : found->second->state;
}

Replica::Reading Replica::read(const SessionId& session) {
  const auto held = std::make_shared<Held>(hold(session));
  auto& copy = *held->copy;
  const auto reading = log_.read(session, copy.through);
  if (!reading.head.exists || reading.begun) erase(session, copy);
  auto next = state(session);
  next.head = reading.head;
  next.created = reading.begun.value_or(next.created);
  if (!reading.writes.empty()) {
    for (const auto& write : reading.writes) add_checkpoint(next, write);
    engine_.write([&](io::Store& store) {
      store.set_mirror(nullptr);
      const auto replayed = attempt([&] {
        if (!next.key) next.key = store.create(session, {"{}"});
        store.set_owner(*next.key, engine_.settings.owner.value_or(""));
        sessions_[*next.key] = session;
        for (const auto& write : reading.writes) store.replay(*next.key, write);
        return Done{};
      });
      store.set_mirror(this);
      if (replayed.ok()) return;
      // The commit goes on for the other sessions.
      if (next.key) store.erase(*next.key);
      const std::lock_guard lock(mutex_);
      copy.state = {};
      copy.through = 0;
      throw Failure(ErrorCode::history_lost, fmt::format("session `{}` cannot be read: {}",
                                                         session.value, replayed.error().message));
    });
  }
  const std::lock_guard lock(mutex_);
  copy.through = reading.head.exists ? reading.through : 0;
  return {copy.state = std::move(next), held};
}

bool Replica::claim(const SessionId& session, const std::string& submitter) {
  const auto held = hold(session);
  auto claimed =
      attempt([&] { return log_.claim(session, state(session).head, {worker_, submitter}); });
  // The claim may yet be stored, and would name an owner that knows nothing of it.
  if (!claimed.ok()) on_failure_(claimed.error());
  const auto head = claimed.value();
  if (!head) return false;
  const std::lock_guard lock(mutex_);
  held.copy->state.head = *head;
  held.copy->through = head->seq;
  return true;
}

void Replica::release(const SessionId& session) {
  engine_.write([&](io::Store&) { pending_[session].releases = true; });
}

void Replica::save(const SessionId& session, Checkpoint checkpoint) {
  io::Write write{io::Write::Kind::workspace, {std::to_string(checkpoint.seq)}};
  const auto last = state(session).checkpoint;
  if (last && *last == checkpoint) return;
  if (last) checkpoint.seq = last->seq;
  if (!last || *last != checkpoint) write.fields.push_back(encode(checkpoint));
  engine_.write([&](io::Store&) { pending_[session].writes.push_back(std::move(write)); });
}

void Replica::erase(const SessionId& session, Copy& copy) {
  if (const auto key = state(session).key) {
    engine_.call(DestroySession{session});
    engine_.write([&](io::Store&) { sessions_.erase(*key); });
  }
  const std::lock_guard lock(mutex_);
  copy.state = {};
  copy.through = 0;
}

void Replica::forget(const SessionId& session) {
  const auto held = hold(session);
  if (const std::lock_guard lock(mutex_); is_mine(*held.copy)) return;
  erase(session, *held.copy);
  const std::lock_guard lock(mutex_);
  // The map's and this one, unless another thread waits for it.
  if (held.copy.use_count() == 2) copies_.erase(session);
}

void Replica::forget_unused() {
  std::vector<SessionId> unused;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [session, copy] : copies_) {
      if (!is_mine(*copy) && copy->last_used + unused_time < Clock::now())
        unused.push_back(session);
    }
  }
  for (const auto& session : unused) forget(session);
}

void Replica::created(io::SessionKey key, const SessionId& session) {
  sessions_[key] = session;
  pending_[session].created = key;
}

void Replica::written(io::SessionKey session, io::Write write) {
  if (const auto found = sessions_.find(session); found != sessions_.end())
    pending_[found->second].writes.push_back(std::move(write));
}

Spend Replica::spent(const std::string& account, const Spend& here) {
  return ledger_.total(account, here);
}

void Replica::keep() {
  std::vector<SessionLog::Record> records;
  {
    const std::lock_guard lock(mutex_);
    // What an actor writes behind its session's end is of no account.
    std::erase_if(pending_, [&](const auto& entry) {
      const auto found = copies_.find(entry.first);
      return found == copies_.end() || !(worker_.empty() || is_mine(*found->second));
    });
    for (auto& [session, pending] : pending_) {
      const auto& head = copies_.at(session)->state.head;
      records.push_back({session,
                         head,
                         {pending.releases ? "" : worker_, head.title.submitter},
                         std::move(pending.writes)});
    }
  }
  ledger_.keep();
  for (auto&& [record, head] : std::views::zip(records, log_.append(records))) {
    if (!head) {
      throw Failure(ErrorCode::session_busy,
                    fmt::format("another machine has written session `{}`", record.session.value));
    }
    auto& pending = pending_.at(record.session);
    pending.head = *head;
    pending.writes = std::move(record.writes);
  }
}

void Replica::committed() {
  const std::lock_guard lock(mutex_);
  for (const auto& [session, pending] : std::exchange(pending_, {})) {
    auto& copy = *copies_.at(session);
    copy.state.head = pending.head;
    copy.through = pending.head.seq;
    copy.last_used = Clock::now();
    for (const auto& write : pending.writes) add_checkpoint(copy.state, write);
    if (!pending.created) continue;
    copy.state.key = pending.created;
    copy.state.created = pending.head.time;
  }
}

/// What did reach a log is read back like any other writer's.
void Replica::rolled_back() {
  for (const auto& entry : std::exchange(pending_, {})) {
    if (entry.second.created) sessions_.erase(*entry.second.created);
  }
  if (on_failure_) on_failure_(current_error());
}

}  // namespace drover::cluster
