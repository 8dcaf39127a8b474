#include <drover/fronts/http/memo.hpp>
#include <drover/fronts/http/openings.hpp>
#include <drover/io/log.hpp>

#include <fmt/core.h>

namespace drover::http {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Duration sweep_interval = 30s;
constexpr Duration retry_interval = 2s;
constexpr std::size_t evictions_at_once = 64;

/// The journal can go on in pages that it has already, where Codex would fail each turn.
constexpr std::uintmax_t least_room = 16U << 20U;

std::optional<Error> lack_of_room(const Settings& settings) {
  for (const auto& folder : {settings.state_dir, settings.sqlite_dir}) {
    std::error_code unknown;
    const auto space = std::filesystem::space(folder, unknown);
    if (!unknown && space.capacity > 0 && space.available < least_room)
      return Error{ErrorCode::storage_error,
                   fmt::format("the disk of {} is full: it has less than {} MiB left",
                               folder.string(), least_room >> 20U)};
  }
  return std::nullopt;
}

}  // namespace

void Openings::exclusively(const SessionId& session, std::function<void(Hold)> job) {
  const auto [entry, was_free] = held_.try_emplace(session);
  entry->second.push_back(std::move(job));
  if (was_free) run_next(session);
}

void Openings::run_next(const SessionId& session) {
  auto& jobs = held_.at(session);
  if (jobs.empty()) return static_cast<void>(held_.erase(session));
  const auto job = std::move(jobs.front());
  jobs.pop_front();
  job({this, [this, session](const void*) { loop_.post([this, session] { run_next(session); }); }});
}

void Openings::configure(const SessionId& session, SessionSettings settings, Then then) {
  if (fleet_.find(session) != nullptr)
    return port_.send(UpdateSession{session, std::move(settings), true}, std::move(then));
  if (const auto lack = lack_of_room(port_.settings())) return then(*lack);
  const auto most = port_.settings().server.max_sessions;
  if (fleet_.sessions().size() + opening_ >= most + closing_ &&
      !close_unused(1s, evictions_at_once))
    return then(Error{ErrorCode::overloaded,
                      fmt::format("the server has {} sessions at work already", most)});
  ++opening_;
  port_.send(OpenSession{session, std::move(settings)},
             [this, then = std::move(then)](const Result<SessionOpened>& opened) {
               --opening_;
               if (opened.ok() && !sweeps_) plan_sweep();
               then(opened.ok() ? Result(Done{}) : opened.error());
             });
}

void Openings::need(const SessionId& session, std::function<void(Result<Done>, const Hold&)> then) {
  exclusively(session, [this, session, then = std::move(then)](Hold hold) {
    if (auto* live = fleet_.find(session)) {
      live->last_used = Clock::now();
      return then(Done{}, hold);
    }
    port_.send(DescribeSession{session}, [this, session, then, hold](Result<SessionInfo> stored) {
      auto settings = attempt([&] {
        return requested_settings(port_.settings(), access_.owner_of(session), session,
                                  &stored.value(), {"{}"});
      });
      if (!settings.ok()) return then(settings.error(), hold);
      configure(session, std::move(settings.value()),
                [then, hold](Result<Done> opened) { then(std::move(opened), hold); });
    });
  });
}

void Openings::take_up_unfinished(io::Job then) {
  const std::shared_ptr<const void> all_done(this,
                                             [then = std::move(then)](const void*) { then(); });
  port_.send(ListSessions{{}, std::numeric_limits<std::int64_t>::max(), true},
             [this, all_done](Result<std::vector<SessionInfo>> sessions) {
               if (!sessions.ok())
                 return io::log_error("cannot list unfinished turns: " + sessions.error().message);
               for (const auto& session : sessions.value()) {
                 if (!session.open) take_up(session.id, [all_done] {});
               }
             });
}

void Openings::take_up(const SessionId& session, io::Job then) {
  need(session, [this, session, then = std::move(then)](const Result<Done>& opened, const Hold&) {
    then();
    if (opened.ok()) return;
    io::log_error("its turns cannot go on: " + opened.error().message, session);
    if (opened.error().code == ErrorCode::storage_error ||
        opened.error().code == ErrorCode::overloaded)
      plan_retry(session);
  });
}

void Openings::reopen(const SessionId& session) {
  exclusively(session, [this, session](Hold hold) {
    port_.send(CloseSession{session}, [this, session, hold](const auto&) { plan_retry(session); });
  });
}

void Openings::plan_retry(const SessionId& session) {
  if (to_retry_.empty()) {
    retry_.set(retry_interval, [this] {
      for (const auto& waiting : std::exchange(to_retry_, {})) take_up(waiting);
    });
  }
  to_retry_.insert(session);
}

void Openings::plan_sweep() {
  sweeps_ = !fleet_.sessions().empty();
  if (!sweeps_) return;
  const auto idle = port_.settings().timeouts.idle;
  sweep_.set(std::min(idle, sweep_interval), [this, idle] {
    close_unused(idle, fleet_.sessions().size());
    plan_sweep();
  });
}

bool Openings::close_unused(Duration time, std::size_t most) {
  const auto since = Clock::now() - time;
  const auto before = closing_;
  for (const auto& [id, live] : fleet_.sessions()) {
    if (!live.unanswered.empty() || live.last_used > since || held_.contains(id)) continue;
    ++closing_;
    exclusively(id, [this, session = id](Hold hold) {
      port_.send(CloseSession{session}, [this, hold](const auto&) { --closing_; });
    });
    if (closing_ - before >= most) break;
  }
  return closing_ > before;
}

void Openings::stop() {
  sweep_.cancel();
  retry_.cancel();
}

}  // namespace drover::http
