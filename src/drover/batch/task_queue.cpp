#include <drover/batch/task_queue.hpp>
#include <drover/io/database.hpp>
#include <drover/messages/error.hpp>

#include <fmt/core.h>

namespace drover::batch {

TaskQueue::TaskQueue() : database_(std::make_unique<io::Database>("")) {
  database_->connection().exec(
      "PRAGMA journal_mode = OFF; BEGIN;"
      "CREATE TABLE tasks (line INTEGER PRIMARY KEY, id TEXT UNIQUE, hash TEXT, skip DEFAULT 0, "
      "json TEXT)");
}

TaskQueue::~TaskQueue() = default;

void TaskQueue::add(const QueuedTask& task, std::size_t line) {
  if (auto taken = database_->query("SELECT line FROM tasks WHERE id = ?", task.id); taken.next()) {
    throw Failure(ErrorCode::invalid_input, fmt::format("the task on line {} has the id `{}` too",
                                                        taken.integer(0), task.id));
  }
  database_->run("INSERT INTO tasks (line, id, hash, json) VALUES (?, ?, ?, ?)",
                 static_cast<std::int64_t>(line), task.id, task.hash, task.json);
  ++added_;
}

std::string TaskQueue::hash_of(const std::string& id) {
  return database_->text("SELECT hash FROM tasks WHERE id = ?", id);
}

bool TaskQueue::skip(const std::string& id, const std::string& hash) {
  const bool found =
      database_->run("UPDATE tasks SET skip = 1 WHERE id = ? AND hash = ? AND NOT skip", id, hash) >
      0;
  if (found) ++skipped_;
  return found;
}

std::optional<QueuedTask> TaskQueue::next() {
  auto rows = database_->query(
      "SELECT line, id, hash, json FROM tasks WHERE line > ? AND NOT skip ORDER BY line LIMIT 1",
      position_);
  if (!rows.next()) return std::nullopt;
  position_ = rows.integer(0);
  return QueuedTask{rows.text(1), rows.text(2), rows.text(3)};
}

}  // namespace drover::batch
