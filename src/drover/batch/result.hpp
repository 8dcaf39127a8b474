#pragma once

#include <drover/batch/overlaps.hpp>
#include <drover/batch/task.hpp>
#include <drover/batch/task_queue.hpp>

namespace drover::batch {

/// One session's try at a task.
struct Attempt {
  std::string session;
  TurnFinished last{TurnStatus::interrupted};
  std::vector<RawJson> answers;
  std::optional<Usage> usage;
  std::optional<double> cost;
  Event::Time start;
  Duration duration{};
  std::optional<ShellOutcome> check;
  std::optional<RawJson> diff;  ///< If it had a worktree.
  std::string worktree;         ///< If that stays.
  std::string branch;
  std::vector<Overlap> overlaps;

  bool passed() const { return last.status == TurnStatus::completed && check && check->passed(); }
};

void add_cost(std::optional<double>& total, const std::optional<double>& part);

/// Of a result line; the line itself if its task has one attempt.
std::vector<JsonView> attempts_of(const JsonView& result);

/// The one that stands for the task: the first that passed, or else completed, or else the first.
/// While one is cancelled the task is not done, and then it is that one.
std::size_t best_of(const std::vector<Attempt>& attempts);

std::string result_line(const QueuedTask& queued, const Task& task,
                        const std::vector<Attempt>& attempts);

}  // namespace drover::batch
