#pragma once

#include <drover/batch/task_queue.hpp>
#include <drover/io/files.hpp>
#include <drover/messages/json.hpp>

namespace drover::batch {

/// Marks the hash of a task that ran against the scripted model.
inline constexpr std::string_view offline_mark = "offline-";

/// Where result lines go. It is for one thread at a time.
class ResultsFile {
 public:
  /// Has the last word on whether a completed task need not run again.
  using IsDone = std::function<bool(const JsonView& result)>;

  /// Stdout.
  ResultsFile();

  /// Opens a file for appending, locked against a second batch. Tasks that it shows to be completed
  /// and unchanged leave `queue`. Throws `invalid_input`, and leaves the file untouched, if it
  /// holds anything but results, or a real answer that a scripted one would replace.
  ResultsFile(const std::filesystem::path& path, TaskQueue& queue, const IsDone& is_done = {});

  void add(std::string_view line) const;

  /// Drops the lines that later ones have replaced. Until then they stay: they were paid for.
  void tidy();

 private:
  io::File file_;
  bool has_old_lines_ = false;
};

}  // namespace drover::batch
