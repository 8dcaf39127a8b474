#include <drover/batch/batch.hpp>

#include <drover/batch/task_file.hpp>
#include <drover/io/workers.hpp>
#include <drover/messages/settings_json.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace drover::batch {
namespace {

constexpr std::size_t max_distinct_warnings = 100;

std::string describe_failed_check(const ShellOutcome& check) {
  return check.timed_out ? "it timed out" : fmt::format("status {}", check.exit_code.value_or(-1));
}

}  // namespace

Settings with_batch_defaults(Settings settings) {
  settings.session = layered({.group = "batch", .history = History::journal}, settings.session);
  return settings;
}

void in_parallel(std::size_t count, const std::function<void()>& work) {
  io::Workers workers(count);
  for (std::size_t i = 0; i < count; ++i) workers.post(work);
}

Batch::Batch(Engine& engine, Settings settings, Identity identity, const io::File& tasks,
             Options options)
    : engine_(engine),
      settings_(std::move(settings)),
      identity_(std::move(identity)),
      options_(std::move(options)),
      workplaces_(settings_, options_.isolation, options_.worktrees),
      runner_(engine_, identity_, workplaces_,
              {[this](const std::optional<Usage>& usage) {
                 const std::lock_guard lock(mutex_);
                 add_usage(tally_.usage, usage);
               },
               [this](const std::string& message) { mention(message); }}) {
  std::size_t count = 0;
  const std::string mark(settings_.offline_url.empty() ? "" : offline_mark);
  read_task_file(tasks, [&](std::size_t line, std::string_view json) {
    ++count;
    const auto task = parse_task(json);
    engine_.check(task.settings);
    const auto given = layered(settings_.session, task.settings);
    if (task.check && given.environment == Execution::none)
      throw Failure(ErrorCode::unsupported, R"(with `environment = "none"`, no `check` can run)");
    workplaces_.add(task);
    queue_.add({task.id.empty() ? fmt::format("task-{}", count) : task.id, mark + task_hash(task),
                std::string(json), task.attempts},
               line, given.priority.value_or(0));
    attempts_ += task.attempts;
  });
  if (count == 0) throw Failure(ErrorCode::invalid_input, "there are no tasks in it");
  tally_.total = count;
}

void Batch::write_to(const std::filesystem::path& results) {
  const bool existed = std::filesystem::exists(results);
  results_ =
      ResultsFile(results, queue_, [this](const JsonView& result) { return is_done(result); });
  identity_.begin(existed);
  tally_.skipped = queue_.skipped();
  tally_.total -= tally_.skipped;
}

/// Of a task that has completed before, and is unchanged.
bool Batch::is_done(const JsonView& result) {
  if (const auto passed = result["passed"]; passed.exists()) {
    if (!passed.is_true() && options_.retries_checks) {
      for (const auto& one : attempts_of(result)) runner_.give_up(one["session"].text());
      return false;
    }
    ++tally_.checked;
    tally_.passed += passed.is_true() ? 1 : 0;
  }
  if (options_.keeps_results) queue_.keep_result(result["id"].text(), std::string(result.raw()));
  return true;
}

void Batch::prepare() {
  if (tally_.total > 0) workplaces_.settle(options_.concurrency);
}

void Batch::run(Reporter report) {
  report_ = std::move(report);
  if (!identity_.owner().empty() && !engine_.unfinished().empty()) try_codex();
  in_parallel(std::min(options_.concurrency, attempts_ - tally().skipped), [this] {
    try {
      while (run_next()) {
      }
    } catch (...) {
      // The tasks under way go on: the next run finds their turns in the journal.
      const std::lock_guard lock(mutex_);
      if (!failure_) failure_ = current_error();
    }
  });
  if (failure_) throw Failure(*failure_);
  conclude();
}

/// A Codex that does not start would fail the turns that wait, and their tasks would start anew.
void Batch::try_codex() {
  const auto first = engine_.describe(engine_.unfinished().at(0));
  auto trial = engine_.open(
      {}, read_session_settings(parse_json(first.settings.text, "its settings").as_object(), "/"));
  const auto woken = attempt([&] { return trial.wake().get(), Done{}; });
  engine_.destroy(trial.id());
  if (!woken.ok()) throw Failure(woken.error());
}

void Batch::conclude() {
  results_.tidy();
  if (runner_.is_cancelled() || identity_.owner().empty()) return;
  // These were cut off in tasks that have since been changed or removed.
  for (const auto& session : engine_.unfinished()) engine_.cancel(session);
  if (identity_.goes_on()) worktrees::clean(settings_, {.only_spares = true});
  identity_.end();
}

Tally Batch::tally() const {
  const std::lock_guard lock(mutex_);
  return tally_;
}

/// Runs one attempt. False if there is none left.
bool Batch::run_next() {
  std::unique_lock lock(mutex_);
  if (failure_) return false;
  if (!current_) {
    auto queued = runner_.is_cancelled() ? std::nullopt : queue_.next();
    if (!queued) return false;
    current_ = std::make_shared<Started>(std::move(*queued));
    ++tally_.running;
  }
  const auto started = current_;
  const auto number = started->taken++;
  if (started->taken == started->attempts.size()) current_.reset();
  lock.unlock();

  auto& task = started->task;
  auto& outcome = started->attempts[number];
  // It reads the files that the task names, which may be gone by now.
  std::call_once(started->parsed, [&] {
    task = attempt([&] { return parse_task(started->queued.json); });
    if (task.ok() && !task.value().settings.batch)
      task.value().settings.batch = settings_.session.batch.value_or(identity_.name());
  });
  if (task.ok()) {
    outcome = runner_.run(started->queued, task.value(), number);
  } else {
    outcome.last = failed_turn(task.error());
    outcome.start = std::chrono::floor<Duration>(std::chrono::system_clock::now());
  }
  if (stops_batch(outcome.last.error)) throw Failure(outcome.last.error.value());

  lock.lock();
  add_cost(tally_.cost, outcome.cost);
  tally_.worktrees += outcome.worktree.empty() ? 0 : 1;
  const bool is_last = ++started->ended == started->attempts.size();
  lock.unlock();
  if (is_last) record(*started);
  return true;
}

void Batch::mention(const std::string& message) {
  std::unique_lock lock(mutex_);
  // A long batch may be paused any number of times, and each pause explains a silence.
  if (message.starts_with("paused")) {
    if (std::exchange(last_pause_, message) == message) return;
  } else if (mentioned_.size() >= max_distinct_warnings || !mentioned_.insert(message).second) {
    return;
  }
  lock.unlock();
  report_(message);
}

void Batch::record(Started& started) {
  const auto& id = started.queued.id;
  const Task unread;
  const auto& task = started.task.ok() ? started.task.value() : unread;
  const auto line = result_line(started.queued, task, started.attempts);
  {
    const std::lock_guard lock(results_mutex_);
    results_.add(line);
  }
  const auto& best = started.attempts[best_of(started.attempts)];
  const auto status = best.last.status;
  if (const auto& error = best.last.error) {
    report_(
        fmt::format("{} {}: {}: {}", id, name_of(status), name_of(error->code), error->message));
  } else if (best.check && !best.passed()) {
    report_(fmt::format("{} failed its check: {}", id, describe_failed_check(*best.check)));
  }
  if (!best.overlaps.empty()) {
    const auto& first = best.overlaps.front();
    const auto more = best.overlaps.size() - 1;
    mention(fmt::format("warning: {} and {} {} changed {}{}", id, fmt::join(first.others, ", "),
                        first.certain ? "have each" : "may each have", first.path,
                        more == 0 ? "" : fmt::format("; the result names {} more", more)));
  }
  const std::lock_guard lock(mutex_);
  if (options_.keeps_results) queue_.keep_result(id, line);
  --tally_.running;
  tally_.completed += status == TurnStatus::completed ? 1 : 0;
  tally_.failed += status == TurnStatus::failed ? 1 : 0;
  tally_.interrupted += status == TurnStatus::interrupted ? 1 : 0;
  tally_.checked += task.check ? 1 : 0;
  tally_.passed += best.passed() ? 1 : 0;
}

}  // namespace drover::batch
