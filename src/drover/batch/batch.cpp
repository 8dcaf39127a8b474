#include <drover/batch/batch.hpp>

#include <drover/batch/task_file.hpp>
#include <drover/io/workers.hpp>
#include <drover/messages/settings_json.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::batch {
namespace {

constexpr std::size_t max_distinct_warnings = 100;

/// What would fail every other task too. The task is left for the next run to take up.
bool stops_batch(const std::optional<Error>& error) {
  return error &&
         (error->code == ErrorCode::storage_error || error->code == ErrorCode::version_mismatch);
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

Batch::Batch(Engine& engine, Identity identity, const io::File& tasks, bool scripted)
    : engine_(engine), identity_(std::move(identity)) {
  std::size_t count = 0;
  read_task_file(tasks, [&](std::size_t line, std::string_view json) {
    ++count;
    const auto task = parse_task(json);
    engine_.check(task.settings);
    queue_.add({task.id.empty() ? fmt::format("task-{}", count) : task.id,
                std::string(scripted ? offline_mark : "") + task_hash(task), std::string(json)},
               line);
  });
  if (count == 0) throw Failure(ErrorCode::invalid_input, "there are no tasks in it");
  tally_.total = count;
}

void Batch::write_to(const std::filesystem::path& results) {
  const bool existed = std::filesystem::exists(results);
  results_ = ResultsFile(results, queue_);
  identity_.begin(existed);
  tally_.skipped = queue_.skipped();
  tally_.total -= tally_.skipped;
}

void Batch::run(std::size_t concurrency, Reporter report) {
  report_ = std::move(report);
  if (!identity_.owner().empty() && !engine_.unfinished().empty()) try_codex();
  in_parallel(std::min(concurrency, tally().total), [this] {
    try {
      while (const auto task = take()) run_task(*task);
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
  if (interrupted_ || identity_.owner().empty()) return;
  // These were cut off in tasks that have since been changed or removed.
  for (const auto& session : engine_.unfinished()) engine_.cancel(session);
  identity_.end();
}

void Batch::cancel() {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  for (auto* session : running_) session->cancel();
}

Tally Batch::tally() const {
  const std::lock_guard lock(mutex_);
  return tally_;
}

std::optional<QueuedTask> Batch::take() {
  const std::lock_guard lock(mutex_);
  auto task = interrupted_ || failure_ ? std::nullopt : queue_.next();
  if (task) ++tally_.running;
  return task;
}

void Batch::run_task(const QueuedTask& queued) {
  const auto start = std::chrono::steady_clock::now();
  Outcome outcome;
  try {
    converse(queued, outcome);
  } catch (...) {
    outcome.last = failed_turn(current_error());
  }
  if (stops_batch(outcome.last.error)) throw Failure(outcome.last.error.value());
  record(queued, outcome, std::chrono::round<Duration>(std::chrono::steady_clock::now() - start));
}

Session Batch::open(const QueuedTask& queued, const SessionSettings& settings) {
  for (std::size_t attempt = 0;; ++attempt) {
    auto session = engine_.open(identity_.session_for(queued, attempt), settings);
    const auto failed = [](const TurnInfo& turn) {
      return turn.status && turn.status != TurnStatus::completed;
    };
    if (std::ranges::none_of(session.earlier_turns(), failed)) return session;
  }
}

void Batch::converse(const QueuedTask& queued, Outcome& outcome) {
  auto task = parse_task(queued.json);
  auto session = open(queued, task.settings);
  outcome.session = session.id();
  const EventCallback on_event = [this](const Event& event) { observe(event); };
  const EventTypes types{StepFinished::type, Notice::type};
  auto earlier = session.earlier_turns().begin();
  for (auto& prompt : task.prompts) {
    // Under the lock, a cancel comes before the turn or finds it.
    std::unique_lock lock(mutex_);
    if (interrupted_) {
      outcome.last = {TurnStatus::interrupted};
      return;
    }
    auto turn = earlier != session.earlier_turns().end()
                    ? session.join(*earlier++, on_event, types)
                    : session.submit(std::move(prompt), on_event, types);
    running_.insert(&session);
    lock.unlock();
    turn.wait();
    lock.lock();
    running_.erase(&session);

    outcome.last = turn.get();
    add_usage(outcome.usage, outcome.last.usage);
    if (outcome.last.status != TurnStatus::completed) return;
    outcome.answers.push_back(json_string(outcome.last.text));
  }
}

void Batch::observe(const Event& event) {
  if (const auto* step = event.as<StepFinished>()) {
    const std::lock_guard lock(mutex_);
    add_usage(tally_.usage, step->usage);
  } else if (const auto* notice = event.as<Notice>();
             notice != nullptr && notice->kind == "warning") {
    std::unique_lock lock(mutex_);
    if (warnings_.size() >= max_distinct_warnings || !warnings_.insert(notice->message).second)
      return;
    lock.unlock();
    report_("warning: " + notice->message);
  }
}

void Batch::record(const QueuedTask& queued, const Outcome& outcome, Duration duration) {
  const auto& last = outcome.last;
  JsonWriter line;
  line.add("id", queued.id);
  line.add("session", outcome.session.empty() ? RawJson{} : json_string(outcome.session));
  line.add("status", last.status).add("text", last.text);
  if (last.output) line.add("output", *last.output);
  line.add("usage", to_json(outcome.usage)).add("error", to_json(last.error));
  line.add("duration_ms", duration.count()).add("answers", json_array(outcome.answers));
  line.add("hash", queued.hash);
  {
    const std::lock_guard lock(results_mutex_);
    results_.add(line.done().text);
  }
  if (last.error) {
    report_(fmt::format("{} failed: {}: {}", queued.id, name_of(last.error->code),
                        last.error->message));
  }
  const std::lock_guard lock(mutex_);
  --tally_.running;
  tally_.completed += last.status == TurnStatus::completed ? 1 : 0;
  tally_.failed += last.status == TurnStatus::failed ? 1 : 0;
  tally_.interrupted += last.status == TurnStatus::interrupted ? 1 : 0;
}

}  // namespace drover::batch
