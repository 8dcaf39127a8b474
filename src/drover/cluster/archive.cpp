#include <drover/cluster/archive.hpp>
#include <drover/cluster/checkout.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

namespace drover::cluster {
namespace {

/// The events of the running turn by which calls begin and cease to wait for the caller.
std::vector<Event> calls_of(io::Store& store, const SessionInfo& session) {
  std::vector<Event> events;
  for (const auto& turn : session.turns) {
    if (turn.status || turn.started == 0) continue;
    store.scan(store.key_of(session.id), turn.started, [&](Event event) {
      if (event.type().starts_with("approval.") || event.as<ToolCall>() != nullptr ||
          event.as<ToolResult>() != nullptr)
        events.push_back(std::move(event));
      return true;
    });
  }
  return events;
}

}  // namespace

SessionInfo Archive::answer(const DescribeSession& command) {
  const auto reading = replica_.read(command.session);
  auto info = engine_.call(command);
  info.created = std::chrono::floor<std::chrono::seconds>(reading.state.created);
  info.updated = std::chrono::floor<std::chrono::seconds>(reading.state.head.time);
  info.owner = reading.state.head.title.submitter;
  info.open = !log_.owner(reading.state.head).empty();
  return info;
}

Archive::Standing Archive::standing(const SessionId& session) {
  const auto reading = replica_.read(session);
  Standing standing{engine_.call(DescribeSession{session}), log_.owner(reading.state.head)};
  standing.info.owner = reading.state.head.title.submitter;
  if (standing.info.unfinished_turns > 0) {
    standing.calls =
        engine_.journal.read([&](io::Store& store) { return calls_of(store, standing.info); });
  }
  return standing;
}

std::vector<SessionId> Archive::active() {
  auto all = streams_.active().keys({}) | std::views::transform(session_of) |
             std::ranges::to<std::vector>();
  std::ranges::sort(all);
  return all;
}

std::vector<SessionInfo> Archive::answer(const ListSessions& command) {
  std::vector<SessionInfo> found;
  for (const auto& session : command.own_unfinished ? active() : log_.sessions()) {
    if (found.size() >= command.limit) break;
    if (session <= command.after || !session.value.starts_with(command.prefix) ||
        (command.without_tenants && !tenant_of(session).empty()))
      continue;
    if (command.own_unfinished && log_.head(session).title.submitter != engine_.settings.owner)
      continue;
    auto info = attempt([&] { return answer(DescribeSession{session}); });
    if (!info.ok() && info.error().code != ErrorCode::storage_error) continue;
    if (command.own_unfinished && info.value().unfinished_turns == 0) continue;
    found.emplace_back(std::move(info.value())).turns = {};
  }
  return found;
}

template <class Command>
SessionId Archive::create(const SessionId& session, const Command& command) {
  // A commit fails as a whole if another machine has come first with any of its sessions.
  for (;;) {
    const auto reading = replica_.read(session);
    if (reading.state.head.exists)
      throw Failure(ErrorCode::conflict, fmt::format("session `{}` exists already", session.value));
    auto created = attempt([&] { return engine_.call(command); });
    if (created.ok() || created.error().code != ErrorCode::session_busy) return created.value();
  }
}

SessionId Archive::answer(ImportSession command) {
  command.session = given_or_new(command.session);
  command.settings.history = command.settings.history.value_or(History::journal);
  return create(command.session, command);
}

SessionId Archive::answer(ForkSession command) {
  if (replica_.read(command.session).state.checkpoint) {
    throw Failure(ErrorCode::unsupported,
                  "a session with a `repository` cannot be forked: the fork would lack its files");
  }
  command.as = given_or_new(command.as);
  return create(command.as, command);
}

std::size_t Archive::answer(const PruneSessions& command) {
  return log_.prune(wall_time() - command.age, [this](const SessionId& session) {
    auto info = attempt([&] { return answer(DescribeSession{session}); });
    const bool may_go = !info.ok() || info.value().unfinished_turns == 0;
    if (may_go) mark_inactive(streams_, session);
    return may_go;
  });
}

RawJson Archive::answer(const ReadPatch& command) {
  const auto reading = replica_.read(command.session);
  const auto& checkpoint = reading.state.checkpoint;
  if (!checkpoint) return engine_.call(command);
  if (!engine_.journal.read([&](io::Store& store) {
        return count_calls(store, store.key_of(command.session), checkpoint->seq).begun == 0;
      }))
    throw Failure(lost_files());
  return checkpoint->diff;
}

bool Archive::cancel(const SessionId& session) {
  const auto reading = replica_.read(session);
  if (!log_.owner(reading.state.head).empty()) return false;
  auto done = attempt([&] { return engine_.call(CancelTurn{session}); });
  return (done.ok() || done.error().code != ErrorCode::session_busy) && (done.value(), true);
}

bool Archive::destroy(const SessionId& session) {
  const auto seen = log_.head(session);
  if (!log_.owner(seen).empty()) return false;
  mark_inactive(streams_, session);
  if (seen.seq != 0 && !log_.destroy(session, seen)) return false;
  replica_.forget(session);
  return true;
}

}  // namespace drover::cluster
