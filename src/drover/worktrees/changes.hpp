#pragma once

#include <drover/messages/event.hpp>

namespace drover::worktrees {

struct ChangedFile {
  std::string path;  ///< From the repository's root.
  Change change = Change::modify;
  std::optional<std::int64_t> added{};  ///< Lines. None for a binary or very large file.
  std::optional<std::int64_t> removed{};
};

/// What was done in a worktree.
struct Changes {
  std::string base;    ///< The commit that it started from.
  std::string commit;  ///< Its branch now; `base` if nothing was committed.
  std::vector<ChangedFile> files{};
  std::string patch{};  ///< Its first `max_patch_bytes`.
  bool truncated = false;
  /// Written, but not for git to hold: ignored, or in a submodule or another repository.
  std::vector<std::string> uncommitted{};

  bool empty() const { return commit == base && uncommitted.empty(); }
};

inline constexpr std::size_t max_patch_bytes = 32U << 10U;

/// Reads the output of `git diff-tree -r -z --raw --numstat --no-renames`.
std::vector<ChangedFile> parse_diff(std::string_view output);

/// Its totals are whole; its lists are cut.
RawJson to_json(const Changes& changes);

}  // namespace drover::worktrees
