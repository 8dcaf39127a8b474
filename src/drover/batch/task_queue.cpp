#include <drover/batch/task_queue.hpp>
#include <drover/io/database.hpp>
#include <drover/messages/error.hpp>

#include <fmt/core.h>

namespace drover::batch {
namespace {

QueuedTask task_in(const io::Database::Rows& rows) {
  return {rows.text(0), rows.text(1), rows.text(2), static_cast<std::size_t>(rows.integer(3))};
}

}  // namespace

TaskQueue::TaskQueue() : database_(std::make_unique<io::Database>("")) {
  database_->connection().exec(
      "PRAGMA journal_mode = OFF; BEGIN;"
      "CREATE TABLE tasks (line INTEGER PRIMARY KEY, id TEXT UNIQUE, hash TEXT, skip DEFAULT 0, "
      "rank INTEGER, attempts INTEGER, json TEXT);"
      "CREATE INDEX ranked ON tasks (rank);"
      "CREATE TABLE results (id TEXT PRIMARY KEY, result TEXT)");
}

TaskQueue::~TaskQueue() = default;

void TaskQueue::add(const QueuedTask& task, std::size_t line, std::int64_t priority) {
  if (auto taken = database_->query("SELECT line FROM tasks WHERE id = ?", task.id); taken.next()) {
    throw Failure(ErrorCode::invalid_input, fmt::format("the task on line {} has the id `{}` too",
                                                        taken.integer(0), task.id));
  }
  database_->run(
      "INSERT INTO tasks (line, id, hash, rank, attempts, json) VALUES (?, ?, ?, ?, ?, ?)", line,
      task.id, task.hash, ~priority, task.attempts, task.json);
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
  // Two searches of the index. One on the pair would pass over the whole rank.
  for (const char* sql :
       {"SELECT id, hash, json, attempts, rank, line FROM tasks WHERE rank = ? AND line > ? AND "
        "NOT "
        "skip ORDER BY line LIMIT 1",
        "SELECT id, hash, json, attempts, rank, line FROM tasks WHERE rank > ? AND ? >= 0 AND NOT "
        "skip ORDER BY rank, line LIMIT 1"}) {
    auto rows = database_->query(sql, rank_, position_);
    if (!rows.next()) continue;
    rank_ = rows.integer(4);
    position_ = rows.integer(5);
    return task_in(rows);
  }
  return std::nullopt;
}

void TaskQueue::keep_result(const std::string& id, const std::string& line) {
  database_->run("INSERT OR REPLACE INTO results VALUES (?, ?)", id, line);
}

void TaskQueue::visit(const std::function<void(const Entry&)>& see) {
  auto rows = database_->query(
      "SELECT id, hash, json, attempts, skip, result FROM tasks LEFT JOIN results USING (id) ORDER "
      "BY line");
  while (rows.next()) see({task_in(rows), rows.integer(4) != 0, rows.text(5)});
}

}  // namespace drover::batch
