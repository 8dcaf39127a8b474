#pragma once

#include <drover/messages/settings.hpp>
#include <drover/worktrees/changes.hpp>

#include <memory>
#include <set>

namespace drover::worktrees {

struct Options {
  std::filesystem::path folder{};      ///< By default `$XDG_DATA_HOME/drover-worktrees`.
  std::vector<std::string> ignored{};  ///< Pathspecs of ignored files that worktrees get too.
  std::set<std::filesystem::path> left_out{};  ///< Beside Drover's private paths.
};

/// The root of the git checkout that holds the canonical `folder`. It starts no process.
std::optional<std::filesystem::path> checkout_of(const std::filesystem::path& folder);

/// One agent's copy of a checkout, on a branch of its own. Unless it is closed, it stays as it is,
/// for `Worktrees::open` to find again. It is for one thread at a time.
class Worktree {
 public:
  Worktree(Worktree&& other) noexcept;
  Worktree& operator=(Worktree&& other) noexcept;
  ~Worktree();

  std::filesystem::path folder() const;
  std::string branch() const;

  /// Where a canonical path of the checkout is in here. Any other path stays as it is.
  std::filesystem::path place(const std::filesystem::path& path) const;

  /// Commits what has changed to the branch. Nothing may be writing to the folder.
  Changes commit(const std::string& message);

  /// What is written from now on, as by a check, is no part of the work, and is never committed.
  void seal();

  /// Removes it if the last `commit` found no changes, and tells whether it stays.
  bool close();

 private:
  friend class Worktrees;
  struct State;
  explicit Worktree(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

/// Makes worktrees, and never changes a checkout's files, index, `HEAD` or stash. Any thread may
/// use it, and it must outlive its worktrees. Calls block, and throw `Failure`.
class Worktrees {
 public:
  explicit Worktrees(const Settings& settings, Options options = {});
  Worktrees(const Worktrees&) = delete;
  Worktrees& operator=(const Worktrees&) = delete;
  ~Worktrees();

  /// Fixes the state from which the checkout's worktrees start, as the first `open` would.
  /// Gives those of `folders` that git ignores, and that worktrees therefore lack.
  std::set<std::filesystem::path> prepare(const std::filesystem::path& checkout,
                                          const std::set<std::filesystem::path>& folders = {});

  /// The worktree for `label` and `key`, which may be any text: the one that they had, or a new
  /// one. Fails with `session_busy` while someone else has it.
  Worktree open(const std::filesystem::path& checkout, std::string_view label,
                std::string_view key);
  bool has(std::string_view label, std::string_view key) const;

 private:
  friend class Worktree;
  struct Source;
  struct State;
  Source& source(const std::filesystem::path& checkout);

  std::unique_ptr<State> state_;
};

struct Cleaning {
  std::optional<std::filesystem::path> checkout{};  ///< Else those of every checkout.
  bool only_spares = false;  ///< What a killed `Worktrees` was keeping for its next `open`.
  bool force = false;        ///< Also folders that hold what their branch lacks.
  bool branches = false;     ///< Also branches that the checkout has not merged.
};

/// What has become of a worktree.
struct Cleaned {
  enum class Outcome : std::uint8_t { removed, branch_kept, uncommitted, in_use, failed };
  std::string branch;
  std::filesystem::path folder;
  Outcome outcome = Outcome::removed;
  std::string error{};
};

/// Removes the worktrees that were made with this state folder, as far as that loses no work.
std::vector<Cleaned> clean(const Settings& settings, const Cleaning& cleaning);

}  // namespace drover::worktrees
