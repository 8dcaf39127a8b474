#include <drover/batch/runner.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::batch {
namespace {

constexpr std::size_t max_quoted_prompt_bytes = 2000;

void fail(Attempt& attempt, Error error) {
  attempt.last.status = TurnStatus::failed;
  attempt.last.error = std::move(error);
}

bool is_lost(const std::optional<Error>& error) {
  return error && error->code == ErrorCode::workspace_lost;
}

std::string commit_message(const std::string& label, const Task& task) {
  auto message = fmt::format("Task {}\n\n{}\n", label,
                             task.prompts.front().text.substr(0, max_quoted_prompt_bytes));
  std::erase(message, '\0');
  return message;
}

}  // namespace

bool stops_batch(const std::optional<Error>& error) {
  return error &&
         (error->code == ErrorCode::storage_error || error->code == ErrorCode::version_mismatch);
}

struct Runner::Work {
  const Task& task;
  const std::string& label;
  Workplace& place;
  Session& session;
  Attempt& attempt;
};

Attempt Runner::run(const QueuedTask& queued, const Task& task, std::size_t number) {
  Attempt attempt;
  attempt.start = std::chrono::floor<Duration>(std::chrono::system_clock::now());
  if (is_cancelled()) return attempt;
  const auto start = std::chrono::steady_clock::now();
  try {
    const auto label =
        task.attempts == 1 ? queued.id : fmt::format("{} #{}", queued.id, number + 1);
    const auto [id, cut_off_in] = find_session(queued, task, number);
    auto place = workplaces_.enter(task, label, id, cut_off_in);
    if (place.worktree) {
      attempt.worktree = place.worktree->folder();
      attempt.branch = place.worktree->branch();
    }
    auto session = engine_.open(id, place.settings);
    attempt.session = id;
    Work work{task, label, place, session, attempt};
    converse(work);
    if (!stops_batch(attempt.last.error)) conclude(work);
  } catch (...) {
    // It may have been waiting for a worker.
    if (!is_cancelled() || current_error().code != ErrorCode::closed)
      fail(attempt, current_error());
  }
  attempt.duration = std::chrono::round<Duration>(std::chrono::steady_clock::now() - start);
  return attempt;
}

/// Also gives the folder in which an earlier run was cut off during a turn of it.
std::pair<std::string, std::filesystem::path> Runner::find_session(const QueuedTask& queued,
                                                                   const Task& task,
                                                                   std::size_t number) const {
  const auto unfinished = [](const TurnInfo& turn) { return !turn.status; };
  const auto failed = [](const TurnInfo& turn) {
    return turn.status && turn.status != TurnStatus::completed;
  };
  // Only the last of the attempt's sessions can go on.
  std::optional<std::pair<std::string, std::filesystem::path>> last;
  for (std::size_t retry = 0;; ++retry) {
    auto id = identity_.session_for(queued, retry * task.attempts + number);
    if (!identity_.goes_on()) return {id, {}};
    auto earlier = attempt([&] { return engine_.describe(id); });
    if (!earlier.ok() && earlier.error().code == ErrorCode::not_found)
      return last.value_or(std::pair(id, std::filesystem::path()));
    const auto& info = earlier.value();
    last.reset();
    if (given_up_.contains(id) || std::ranges::any_of(info.turns, failed)) continue;
    // Between turns its folder says nothing: one whose worktree was unchanged is in the checkout.
    const bool is_cut_off = std::ranges::any_of(info.turns, unfinished);
    last.emplace(id, is_cut_off ? JsonView(info.settings.text)["cwd"].text() : "");
  }
}

template <class Start>
auto Runner::unless_cancelled(Session& session, const Start& start)
    -> std::optional<decltype(start().get())> {
  // Under the lock, a cancel comes before the work or finds it.
  std::unique_lock lock(mutex_);
  if (cancelled_) return std::nullopt;
  auto future = start();
  running_.insert(&session);
  lock.unlock();
  future.wait();
  lock.lock();
  running_.erase(&session);
  return future.get();
}

void Runner::converse(Work& work) {
  auto& session = work.session;
  auto& attempt = work.attempt;
  const EventCallback on_event = [&](const Event& event) { observe(work, event); };
  EventTypes types{StepFinished::type, Notice::type};
  if (work.place.overlaps != nullptr) {
    work.place.overlaps->begin(work.label);
    types.insert(types.end(), {ToolCall::type, ToolResult::type, FileChanged::type});
  }
  auto earlier = session.earlier_turns().begin();
  for (const auto& prompt : work.task.prompts) {
    attempt.last = unless_cancelled(session, [&] {
                     return earlier != session.earlier_turns().end()
                                ? session.join(*earlier++, on_event, types)
                                : session.submit(prompt, on_event, types);
                   }).value_or(TurnFinished{TurnStatus::interrupted});
    add_usage(attempt.usage, attempt.last.usage);
    add_cost(attempt.cost, attempt.last.cost);
    if (attempt.last.status != TurnStatus::completed) break;
    attempt.answers.push_back(json_string(attempt.last.text));
  }
  if (work.place.overlaps != nullptr) attempt.overlaps = work.place.overlaps->end(work.label);
}

void Runner::conclude(Work& work) {
  auto& worktree = work.place.worktree;
  auto& outcome = work.attempt;
  // What the agent left running would go on writing.
  const bool has_repository = work.place.settings.repository.has_value();
  if (worktree || has_repository || work.task.check) work.session.stop().wait();
  if (has_repository && !is_lost(outcome.last.error)) outcome.diff = engine_.patch(outcome.session);
  if (worktree) outcome.diff = to_json(worktree->commit(commit_message(work.label, work.task)));
  if (work.task.check && outcome.last.status == TurnStatus::completed) check(work);
  if (!worktree) return;
  auto stays = attempt([&] { return worktree->close(); });
  if (!stays.ok()) return listener_.notice("warning: a worktree is left: " + stays.error().message);
  if (stays.value()) return;
  outcome.worktree.clear();
  outcome.branch.clear();
  // So that the session can be continued.
  work.session.update(work.place.in_checkout);
}

void Runner::check(Work& work) {
  if (work.place.worktree) work.place.worktree->seal();
  auto ran = attempt([&] {
    return unless_cancelled(work.session, [&] { return work.session.run(*work.task.check); });
  });
  if (!ran.ok()) return fail(work.attempt, {ran.error().code, "the check: " + ran.error().message});
  if (const auto& outcome = ran.value(); outcome && !outcome->cancelled) {
    work.attempt.check = outcome;
  } else {
    work.attempt.last.status = TurnStatus::interrupted;
  }
}

void Runner::observe(const Work& work, const Event& event) const {
  if (const auto* step = event.as<StepFinished>()) {
    listener_.step(step->usage);
  } else if (const auto* notice = event.as<Notice>()) {
    if (notice->kind == "warning" || notice->kind == "paused")
      listener_.notice(notice->kind + ": " + notice->message);
  } else if (auto* overlaps = work.place.overlaps;
             overlaps != nullptr && !overlaps->observe(work.label, event)) {
    listener_.notice(fmt::format(
        "warning: {} has over {} files, so only patches, not commands, are watched for overlaps",
        overlaps->folder().string(), Overlaps::max_entries));
  }
}

void Runner::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  for (auto* session : running_) session->cancel();
}

bool Runner::is_cancelled() const {
  const std::lock_guard lock(mutex_);
  return cancelled_;
}

}  // namespace drover::batch
