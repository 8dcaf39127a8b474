#pragma once

#include <drover/batch/results_file.hpp>
#include <drover/batch/runner.hpp>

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
  std::size_t checked = 0;  ///< Tasks that have ended and have a check, the skipped ones included.
  std::size_t passed = 0;
  std::size_t worktrees = 0;  ///< That this run has left.
  std::optional<Usage> usage;
  std::optional<double> cost;
};

struct Options {
  std::size_t concurrency = 16;  ///< Attempts at once.
  Isolation isolation = Isolation::need;
  worktrees::Options worktrees{};
  bool retries_checks = false;  ///< A task whose check failed in an earlier run is not done.
  bool keeps_results = false;   ///< For `tasks`, at the price of a temporary file.
};

/// Runs tasks, each attempt in a session of its own, and writes a line as each task ends.
class Batch {
 public:
  /// Gets what the user should hear now: a failed task, a pause, or a new warning.
  using Reporter = std::function<void(const std::string&)>;

  /// Reads and checks all the tasks. Throws `invalid_input`, naming the lines at fault.
  /// The answers of a scripted model never count as those of a real one.
  /// `settings` are the engine's, whose owner must be that of `identity`.
  Batch(Engine& engine, Settings settings, Identity identity, const io::File& tasks,
        Options options);

  /// Sends results to a file instead of stdout, and leaves out the tasks that it shows to be done.
  void write_to(const std::filesystem::path& results);

  /// Looks at the checkouts that will have worktrees. Throws `invalid_input` if they cannot.
  void prepare();

  /// Returns when all tasks have ended. Throws if work cannot be recorded, or Codex is not the
  /// required one.
  void run(Reporter report);

  /// Interrupts the running tasks and starts no more. Any thread may call these two.
  void cancel() { runner_.cancel(); }
  Tally tally() const;

  /// Once it has run.
  TaskQueue& tasks() { return queue_; }

 private:
  /// A task whose attempts are being handed out, or are under way.
  struct Started {
    explicit Started(QueuedTask next) : queued(std::move(next)), attempts(queued.attempts) {}

    QueuedTask queued;
    std::once_flag parsed;
    Result<Task> task;
    std::vector<Attempt> attempts;
    std::size_t taken = 0;
    std::size_t ended = 0;
  };

  bool is_done(const JsonView& result);
  bool run_next();
  void try_codex();
  void conclude();
  void mention(const std::string& message);
  void record(Started& started);

  Engine& engine_;
  Settings settings_;
  Identity identity_;
  Options options_;
  Workplaces workplaces_;
  Runner runner_;
  Reporter report_;
  mutable std::mutex mutex_;
  TaskQueue queue_;
  std::size_t attempts_ = 0;
  std::shared_ptr<Started> current_;
  Tally tally_;
  std::set<std::string> mentioned_;
  std::string last_pause_;
  std::optional<Error> failure_;
  std::mutex
      results_mutex_;  ///< Apart, so that a slow reader of results does not block the others.
  ResultsFile results_;
};

}  // namespace drover::batch
