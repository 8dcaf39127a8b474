#pragma once

#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace drover::worktrees {

/// What a folder holds at one moment, by each file's status alone. It tells what has changed with
/// no process started and no file read.
class Listing {
 public:
  Listing() = default;

  /// Follows no link, and leaves out what `passed_over` names at the top. Nothing if there are
  /// more than `most` entries.
  static std::optional<Listing> of(const std::filesystem::path& folder,
                                   std::string_view passed_over,
                                   std::size_t most = std::numeric_limits<std::size_t>::max());

  std::string text() const;
  static Listing from_text(std::string_view text);

  bool empty() const { return stamps_.empty(); }
  bool has(const std::string& path) const { return stamps_.contains(path); }

  /// Whether both have `path`, in the same state.
  bool agrees(const Listing& other, const std::string& path) const;

  /// The files, not folders, that were added, changed or removed since `earlier`.
  std::vector<std::string> changed_since(const Listing& earlier) const;

  /// Waits until any write gets a later time than these files have: the clock of files is coarse.
  void outwait() const;

 private:
  std::map<std::string, std::string> stamps_;
  std::chrono::nanoseconds newest_{};
};

/// The pieces of `text`, each of which ends in `end`.
std::vector<std::string> split(std::string_view text, char end = '\0');

}  // namespace drover::worktrees
