#pragma once

#include <drover/batch/identity.hpp>
#include <drover/batch/results_file.hpp>
#include <drover/batch/task.hpp>
#include <drover/batch/task_queue.hpp>
#include <drover/engine/engine.hpp>
#include <drover/io/files.hpp>

#include <mutex>
#include <set>

namespace drover::batch {

/// `settings` with a batch's defaults: one group, and ephemeral threads.
Settings with_batch_defaults(Settings settings);

/// Runs `work` on `count` threads, and waits for them.
void in_parallel(std::size_t count, const std::function<void()>& work);

struct Tally {
  std::size_t total = 0;  ///< Without the skipped ones.
  std::size_t skipped = 0;
  std::size_t running = 0;
  std::size_t completed = 0;
  std::size_t failed = 0;
  std::size_t interrupted = 0;
  std::optional<Usage> usage;
};

/// Runs tasks, each in a session of its own, and writes a line as each ends.
class Batch {
 public:
  /// Gets what the user should hear now: a failed task, or a new warning.
  using Reporter = std::function<void(const std::string&)>;

  /// Reads and checks all the tasks. Throws `invalid_input`, naming the lines at fault.
  /// The answers of a `scripted` run never count as those of a real one.
  /// The engine's owner must be that of `identity`.
  Batch(Engine& engine, Identity identity, const io::File& tasks, bool scripted);

  /// Sends results to a file instead of stdout, and leaves out the tasks that it shows to be done.
  void write_to(const std::filesystem::path& results);

  /// Returns when all tasks have ended. Throws if work cannot be recorded, or Codex is not the
  /// required one.
  void run(std::size_t concurrency, Reporter report);

  /// Interrupts the running tasks and starts no more. Any thread may call these two.
  void cancel();
  Tally tally() const;

 private:
  struct Outcome {
    std::string session;
    TurnFinished last;
    std::vector<RawJson> answers;
    std::optional<Usage> usage;
  };

  std::optional<QueuedTask> take();
  void run_task(const QueuedTask& queued);
  Session open(const QueuedTask& queued, const SessionSettings& settings);
  void converse(const QueuedTask& queued, Outcome& outcome);
  void try_codex();
  void conclude();
  void observe(const Event& event);
  void record(const QueuedTask& queued, const Outcome& outcome, Duration duration);

  Engine& engine_;
  Identity identity_;
  Reporter report_;
  mutable std::mutex mutex_;
  TaskQueue queue_;
  Tally tally_;
  std::set<Session*> running_;
  std::set<std::string> warnings_;
  bool interrupted_ = false;
  std::optional<Error> failure_;
  std::mutex results_mutex_;  ///< Apart, so that a slow reader of results does not block a cancel.
  ResultsFile results_;
};

}  // namespace drover::batch
