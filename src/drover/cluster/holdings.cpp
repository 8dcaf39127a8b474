#include <drover/cluster/holdings.hpp>
#include <drover/cluster/wire.hpp>
#include <drover/io/process.hpp>
#include <drover/launch/choices.hpp>
#include <drover/launch/environment.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/messages/text.hpp>
#include <drover/supervisors/unowned.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

namespace drover::cluster {
namespace {

void keep_repository(const SessionSettings& stored, const SessionSettings& asked) {
  if ((asked.repository && asked.repository != stored.repository) ||
      (asked.revision && asked.revision != stored.revision)) {
    throw Failure(ErrorCode::unsupported,
                  "a session keeps the `repository` and `revision` that it was created with");
  }
}

bool is_unfinished(const TurnInfo& turn) { return !turn.status; }

}  // namespace

Holdings::Holdings(JetStream& streams, SessionLog& log, Replica& replica, const LocalEngine& engine)
    : streams_(streams),
      log_(log),
      replica_(replica),
      engine_(engine),
      secrets_(launch::find_secrets(engine.settings, io::current_environment())) {}

bool Holdings::has(const SessionId& session) const {
  const std::lock_guard lock(mutex_);
  return held_.contains(session);
}

std::vector<SessionId> Holdings::sessions() const {
  const std::lock_guard lock(mutex_);
  return std::views::keys(held_) | std::ranges::to<std::vector>();
}

std::shared_ptr<const Checkout> Holdings::checkout_of(const SessionId& session) const {
  const std::lock_guard lock(mutex_);
  const auto found = held_.find(session);
  return found == held_.end() ? nullptr : found->second;
}

SessionSettings Holdings::stored_settings(const SessionId& session) const {
  const auto text = engine_.call(DescribeSession{session}).settings.text;
  return read_session_settings(parse_json(text, "the session's settings").as_object(), "/");
}

void Holdings::check(const Adopt& order) const {
  if (order.offline && engine_.settings.offline_url.empty()) {
    throw Failure(ErrorCode::unsupported,
                  "--offline needs workers that are started with it too: models are theirs");
  }
  const auto& tenants = engine_.settings.server.tenants;
  const auto tenant = tenants.find(tenant_of(order.session));
  if (order.tenant_budget != Caps{} &&
      (tenant == tenants.end() || tenant->second.budget != order.tenant_budget)) {
    throw Failure(ErrorCode::unsupported,
                  "workers keep a tenant's budget, so they need the same `server.tenants`");
  }
}

/// `launch::private_paths` follows these links, for every thread that is opened from now on.
void Holdings::hide(const std::vector<std::filesystem::path>& paths) const {
  const auto links = engine_.settings.state_dir / "hidden";
  io::make_private_dir(links);
  for (const auto& path : paths) {
    const auto link = links / digest(path.native());
    std::error_code error;
    std::filesystem::create_symlink(path, link, error);
    if (error && error != std::errc::file_exists)
      throw std::filesystem::filesystem_error("cannot hide a path", path, link, error);
  }
}

void Holdings::stop_fetching(const SessionId& session) {
  const std::lock_guard lock(mutex_);
  fetching_.erase(session);
}

void Holdings::stop_fetching() {
  const std::lock_guard lock(mutex_);
  may_fetch_ = false;
}

std::optional<SessionOpened> Holdings::adopt(Adopt order) {
  const auto session = order.session;
  check(order);
  hide(order.hidden);
  if (has(session)) {
    if (auto attached = attach(order)) return attached;
    release(session);
  }
  const auto before = replica_.read(session);
  const auto& title = before.state.head.title;
  if (!log_.owner(before.state.head).empty()) return std::nullopt;
  const bool waits =
      before.state.key && engine_.call(DescribeSession{session}).unfinished_turns > 0;
  if (waits && !title.submitter.empty() && title.submitter != order.submitter) {
    throw Failure(ErrorCode::session_busy,
                  fmt::format("session `{0}` has unfinished turns that wait for `{1}`. Start that "
                              "again, or end them with `drover sessions cancel {0}`",
                              session.value, title.submitter));
  }
  if (!replica_.claim(session, order.submitter)) return std::nullopt;
  {
    const std::lock_guard lock(mutex_);
    held_[session];
  }
  try {
    settle(streams_.active(), {{key_of(session), {}}});
    return open(std::move(order), waits && !title.worker.empty());
  } catch (...) {
    replica_.state(session).key ? release(session) : destroy(session);
    if (current_error().code == ErrorCode::closed) return std::nullopt;
    throw;
  }
}

/// Nothing if it is to be opened anew. A front that will close it does not join another's turns.
std::optional<SessionOpened> Holdings::attach(const Adopt& order) {
  const auto& session = order.session;
  auto info = engine_.call(DescribeSession{session});
  const bool is_own =
      !order.submitter.empty() && replica_.state(session).head.title.submitter == order.submitter;
  const bool takes_over = order.is_eager && !is_own;
  if (order.is_new || (takes_over && info.unfinished_turns > 0)) {
    throw Failure(ErrorCode::session_busy,
                  fmt::format("session `{}` is in use by another Drover process", session.value));
  }
  if (takes_over) return std::nullopt;
  update({session, layered({.tools = order.defaults.tools}, order.settings), is_own});
  return SessionOpened{session, info.last_seq, std::move(info.turns)};
}

SessionOpened Holdings::open(Adopt order, bool was_lost) {
  const auto& session = order.session;
  auto settings = std::move(order.defaults);
  if (replica_.state(session).key) {
    const auto stored = stored_settings(session);
    keep_repository(stored, order.settings);
    settings = layered(std::move(settings), stored);
    settings.repository = stored.repository;
    settings.revision = stored.revision;
    if (stored.history) settings.group = stored.group;
  }
  settings = layered(std::move(settings), order.settings);
  if (settings.repository) furnish(session, settings);
  if (was_lost) tell_of_loss(session);
  const bool is_first = !replica_.state(session).checkpoint;
  // Before the agent can change anything, so that a loss is known for one.
  const auto checkout = is_first ? checkout_of(session) : nullptr;
  const auto first = checkout ? std::optional(checkout->checkpoint(0, secrets_)) : std::nullopt;
  auto opened = engine_.call(OpenSession{session, std::move(settings)});
  if (first) replica_.save(session, *first);
  return opened;
}

void Holdings::furnish(const SessionId& session, SessionSettings& settings) {
  const auto state = replica_.state(session);
  try {
    check_git_source(settings.repository.value_or(""), settings.revision.value_or("HEAD"));
    if (state.key && state.checkpoint &&
        !(state.checkpoint->is_whole && engine_.journal.read([&](io::Store& store) {
          return count_calls(store, *state.key, state.checkpoint->seq).begun == 0;
        })))
      throw Failure(lost_files());
    std::unique_lock lock(mutex_);
    if (!checkouts_) {
      const auto& given = engine_.settings.cluster.workspace_dir;
      checkouts_.emplace(given.empty()
                             ? launch::default_worktree_dir(io::current_environment()) / "cluster"
                             : given);
    }
    const Checkout::Folders folders{checkouts_->path(), engine_.settings.state_dir};
    fetching_.insert(session);
    lock.unlock();
    const auto is_wanted = [&] {
      const std::lock_guard asking(mutex_);
      return may_fetch_ && fetching_.contains(session);
    };
    auto checkout = std::make_shared<const Checkout>(folders, settings.repository.value_or(""),
                                                     settings.revision.value_or(""),
                                                     state.checkpoint.get(), is_wanted);
    settings.cwd = checkout->folder();
    lock.lock();
    held_[session] = std::move(checkout);
  } catch (const Failure& failure) {
    if (failure.error().code == ErrorCode::workspace_lost)
      engine_.write(
          [&](io::Store& store) { end_turns(store, session, failed_turn(failure.error())); });
    throw;
  }
}

void Holdings::tell_of_loss(const SessionId& session) {
  engine_.write([&](io::Store& store) {
    const auto key = store.key_of(session);
    const auto turns = store.turns(key);
    const auto turn = std::ranges::find_if(turns, is_unfinished);
    if (turn == turns.end() || turn->started == 0) return;
    Event event{Notice{std::string(worker_lost),
                       "The session's worker was lost, and another goes on. Whatever the agent did "
                       "behind the last event is not recorded."},
                turn->id};
    stamp(event, session, store.last_seq(key) + 1);
    store.add_event(key, event);
  });
}

void Holdings::update(UpdateSession command) {
  keep_repository(stored_settings(command.session), command.settings);
  if (has_checkout(command.session)) command.settings.cwd.reset();
  engine_.call(std::move(command));
}

void Holdings::save_step(const SessionId& session) {
  const auto state = replica_.state(session);
  if (!state.key || !state.checkpoint) return;
  const auto seq = engine_.journal.read([&](io::Store& store) -> std::uint64_t {
    // While a command runs, as in the background, no copy of the files is the last word.
    const auto calls = count_calls(store, *state.key, state.checkpoint->seq);
    return calls.begun > 0 && calls.running == 0 ? store.last_seq(*state.key) : 0;
  });
  if (seq > 0) save(session, seq);
}

void Holdings::save(const SessionId& session, std::uint64_t seq) {
  if (const auto checkout = checkout_of(session))
    replica_.save(session, checkout->checkpoint(seq, secrets_));
}

RawJson Holdings::patch(const SessionId& session) const {
  const auto checkout = checkout_of(session);
  return checkout ? checkout->checkpoint(0, secrets_).diff : engine_.call(ReadPatch{session});
}

void Holdings::release(const SessionId& session) {
  attempt([&] { return engine_.call(CloseSession{session}); });
  const auto info = engine_.journal.read([&](io::Store& store) { return store.describe(session); });
  // Without it, the next owner knows that files are lost.
  attempt([&] { return save(session, info.last_seq), Done{}; });
  if (info.unfinished_turns == 0) mark_inactive(streams_, session);
  replica_.release(session);
  drop(session);
}

void Holdings::destroy(const SessionId& session) {
  attempt([&] { return engine_.call(CloseSession{session}); });
  mark_inactive(streams_, session);
  replica_.release(session);
  drop(session);
  if (!log_.destroy(session, replica_.state(session).head))
    throw Failure(ErrorCode::session_busy, "the session has just been opened again");
  replica_.forget(session);
}

void Holdings::drop(const SessionId& session) {
  std::unique_lock lock(mutex_);
  fetching_.erase(session);
  const auto entry = held_.extract(session);
  lock.unlock();
}

}  // namespace drover::cluster
