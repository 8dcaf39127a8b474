#pragma once

#include <drover/messages/event.hpp>
#include <drover/worktrees/listing.hpp>

#include <deque>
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
  struct Running {
    std::map<std::string, std::string> calls;  ///< The text of each that runs.
    bool has_called = false;
    std::set<std::string> files;  ///< All that it may have changed.
  };

  /// Tasks that may have changed a file, and whether each certainly has.
  using Authors = std::map<std::string, bool>;

  struct File {
    Authors authors;
    std::size_t signs = 0;  ///< One change by one of several tasks is no overlap.
    // The last change stays apart, since a call that explains it may yet be heard of.
    Authors suspects;
    bool is_named = false;  ///< By the call of each of them.

    void settle();
  };

  void on_call(const std::string& task, const std::string& text, Event::Time time);
  void on_patch(const std::string& task, const std::filesystem::path& path);
  void compare();
  void attribute(const std::string& path);

  std::filesystem::path folder_;
  std::mutex mutex_;
  std::optional<worktrees::Listing> listing_;
  Event::Time listed_;
  std::deque<std::pair<Event::Time, std::string>> recent_;  ///< Changes, and when they were seen.
  bool is_too_large_ = false;
  std::map<std::string, Running> running_;
  std::map<std::string, File> files_;
};

}  // namespace drover::batch
