#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>

namespace drover::io {
class Database;
}

namespace drover::batch {

struct QueuedTask {
  std::string id;
  std::string hash;
  std::string json;
  std::size_t attempts = 1;
};

/// A batch's tasks by priority and then in their order, in a temporary file: memory does not grow
/// with their number. It is for one thread at a time.
class TaskQueue {
 public:
  TaskQueue();
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;
  ~TaskQueue();

  /// Throws `invalid_input` if the id is taken.
  void add(const QueuedTask& task, std::size_t line, std::int64_t priority = 0);

  /// Empty if there is no such task.
  std::string hash_of(const std::string& id);

  /// Takes out a task that has completed before. False if there is none with this id and hash left.
  bool skip(const std::string& id, const std::string& hash);

  std::optional<QueuedTask> next();

  struct Entry {
    QueuedTask task;
    bool skipped = false;
    std::string result;  ///< Empty if none was kept.
  };

  void keep_result(const std::string& id, const std::string& line);

  /// Every task, in the order of its file.
  void visit(const std::function<void(const Entry&)>& see);

  std::size_t added() const { return added_; }
  std::size_t skipped() const { return skipped_; }

 private:
  std::unique_ptr<io::Database> database_;
  std::size_t added_ = 0;
  std::size_t skipped_ = 0;
  std::int64_t rank_ = std::numeric_limits<std::int64_t>::min();  ///< Of the last one given out.
  std::int64_t position_ = 0;
};

}  // namespace drover::batch
