#pragma once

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
};

/// A batch's tasks in their order, in a temporary file: memory does not grow with their number.
/// It is for one thread at a time.
class TaskQueue {
 public:
  TaskQueue();
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;
  ~TaskQueue();

  /// Throws `invalid_input` if the id is taken.
  void add(const QueuedTask& task, std::size_t line);

  /// Empty if there is no such task.
  std::string hash_of(const std::string& id);

  /// Takes out a task that has completed before. False if there is none with this id and hash left.
  bool skip(const std::string& id, const std::string& hash);

  std::optional<QueuedTask> next();

  std::size_t added() const { return added_; }
  std::size_t skipped() const { return skipped_; }

 private:
  std::unique_ptr<io::Database> database_;
  std::size_t added_ = 0;
  std::size_t skipped_ = 0;
  std::int64_t position_ = 0;
};

}  // namespace drover::batch
