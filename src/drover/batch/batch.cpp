#include <drover/batch/batch.hpp>
#include <drover/batch/results_file.hpp>
#include <drover/batch/task_file.hpp>
#include <drover/io/workers.hpp>

#include <fmt/core.h>
#include <unistd.h>

namespace drover::batch {
namespace {

constexpr std::size_t max_distinct_warnings = 100;

}  // namespace

Settings with_batch_defaults(Settings settings) {
  settings.session = layered({.group = "batch", .history = History::journal}, settings.session);
  return settings;
}

void in_parallel(std::size_t count, const std::function<void()>& work) {
  io::Workers workers(count);
  for (std::size_t i = 0; i < count; ++i) workers.post(work);
}

Batch::Batch(Engine& engine, const io::File& tasks, bool scripted)
    : engine_(engine), results_(dup(STDOUT_FILENO)) {
  std::size_t count = 0;
  read_task_file(tasks, [&](std::size_t line, std::string_view json) {
    ++count;
    const auto task = parse_task(json);
    engine_.check(task.settings);
    queue_.add({task.id.empty() ? fmt::format("task-{}", count) : task.id,
                (scripted ? "offline-" : "") + task_hash(task), std::string(json)},
               line);
  });
  if (count == 0) throw Failure(ErrorCode::invalid_input, "there are no tasks in it");
  tally_.total = count;
}

void Batch::write_to(const std::filesystem::path& results) {
  results_ = open_results(results, queue_);
  tally_.skipped = queue_.skipped();
  tally_.total -= tally_.skipped;
}

void Batch::run(std::size_t concurrency, Reporter report) {
  report_ = std::move(report);
  in_parallel(std::min(concurrency, tally().total), [this] {
    try {
      while (const auto task = take()) run_task(*task);
    } catch (...) {
      // Results that cannot be written are not worth paying for.
      cancel();
      const std::lock_guard lock(mutex_);
      if (!failure_) failure_ = current_error();
    }
  });
  if (failure_) throw Failure(*failure_);
}

void Batch::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  for (auto* session : running_) session->cancel();
}

Tally Batch::tally() const {
  const std::lock_guard lock(mutex_);
  return tally_;
}

std::optional<QueuedTask> Batch::take() {
  const std::lock_guard lock(mutex_);
  auto task = cancelled_ ? std::nullopt : queue_.next();
  if (task) ++tally_.running;
  return task;
}

void Batch::run_task(const QueuedTask& queued) {
  const auto start = std::chrono::steady_clock::now();
  Outcome outcome;
  try {
    converse(parse_task(queued.json), outcome);
  } catch (...) {
    outcome.last = failed_turn(current_error());
  }
  record(queued, outcome, std::chrono::round<Duration>(std::chrono::steady_clock::now() - start));
}

void Batch::converse(Task task, Outcome& outcome) {
  auto session = engine_.open({}, std::move(task.settings));
  outcome.session = session.id();
  for (auto& prompt : task.prompts) {
    // Under the lock, a cancel comes before the turn or finds it.
    std::unique_lock lock(mutex_);
    if (cancelled_) {
      outcome.last = {TurnStatus::interrupted};
      return;
    }
    auto turn = session.submit(std::move(prompt), [this](const Event& event) { observe(event); },
                               {StepFinished::type, Notice::type});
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
    results_.write(line.done().text + '\n');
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
