#pragma once

#include <drover/batch/overlaps.hpp>
#include <drover/batch/task.hpp>
#include <drover/worktrees/worktrees.hpp>

namespace drover::batch {

/// When a task that may write gets a worktree. By `need`, if others could edit its checkout at
/// once.
enum class Isolation : std::uint8_t { need, always, never };

/// Where one attempt at a task works.
struct Workplace {
  SessionSettings settings;       ///< The task's, moved into the worktree.
  SessionSettings in_checkout{};  ///< What moves a session back.
  std::optional<worktrees::Worktree> worktree{};
  Overlaps* overlaps = nullptr;  ///< For a folder that other tasks write to.
};

/// Decides which of a batch's tasks work in worktrees, and which side by side.
class Workplaces {
 public:
  Workplaces(const Settings& settings, Isolation isolation, worktrees::Options options);

  /// For each task first. Throws `invalid_input` if it needs a worktree and cannot have one.
  void add(const Task& task);

  /// Then this, which fixes the state that worktrees start from. Throws `invalid_input`.
  void settle(std::size_t concurrency);

  /// Then this, from any thread. A session goes on in the worktree that it has, and a turn that was
  /// cut off in the checkout, as `cut_off_in` tells, goes on there.
  Workplace enter(const Task& task, const std::string& label, const std::string& session,
                  const std::filesystem::path& cut_off_in);

 private:
  struct Folder {
    std::optional<std::filesystem::path> checkout{};
    std::size_t writers = 0;
    bool needs_worktrees = false;
    bool isolates = false;  ///< Even tasks of one attempt.
    Overlaps* overlaps = nullptr;
  };

  /// Nothing for a task that cannot write.
  std::optional<std::filesystem::path> written_folder(const Task& task) const;
  void isolate(const std::filesystem::path& checkout,
               const std::set<std::filesystem::path>& folders, bool is_shared);
  void watch_shared_folders();

  Settings settings_;
  Isolation isolation_;
  worktrees::Worktrees worktrees_;
  std::map<std::filesystem::path, Folder> folders_;
  std::vector<std::unique_ptr<Overlaps>> overlaps_;
};

}  // namespace drover::batch
