#pragma once

#include <drover/messages/event.hpp>
#include <drover/worktrees/listing.hpp>

#include <mutex>
#include <set>

namespace drover::batch {

/// A file that a task and others have changed.
struct Overlap {
  std::string path;
  std::vector<std::string> others;
  bool certain = false;  ///< If not, tools of several tasks were running when it changed.
};

/// Finds the files that several tasks change in one folder. Patches say what they change. For
/// commands, the folder is listed whenever a tool ends, and a change is put down to the tasks whose
/// tools ran meanwhile. Any thread may use it.
class Overlaps {
 public:
  /// In a larger folder, only patches are followed.
  static constexpr std::size_t max_entries = 20'000;

  explicit Overlaps(std::filesystem::path folder) : folder_(std::move(folder)) {}

  const std::filesystem::path& folder() const { return folder_; }

  void begin(const std::string& task);

  /// Takes `tool.call`, `tool.result` and `file.changed`. False for a command that it cannot
  /// follow.
  bool observe(const std::string& task, const Event& event);

  /// The task's files that others have changed so far.
  std::vector<Overlap> end(const std::string& task);

 private:
  struct Call {
    std::string text;
    bool ended = false;
  };
  struct Running {
    std::map<std::string, Call> calls;  ///< Those since the last listing.
    bool has_called = false;
    std::map<std::string, bool> files;  ///< And whether it certainly changed each.
  };
  struct File {
    std::map<std::string, bool> tasks;  ///< The first few.
    std::size_t signs = 0;              ///< One change by one of several tasks is no overlap.
  };

  void compare();
  void attribute(const std::string& path);
  void credit(const std::string& task, const std::string& path, bool certain);

  std::filesystem::path folder_;
  std::mutex mutex_;
  std::optional<worktrees::Listing> listing_;
  bool is_too_large_ = false;
  std::map<std::string, Running> running_;
  std::map<std::string, File> files_;
};

}  // namespace drover::batch
