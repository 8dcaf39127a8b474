#pragma once

#include <SQLiteCpp/SQLiteCpp.h>

#include <filesystem>
#include <map>

namespace drover::io {

/// A SQLite connection that prepares each statement once. It is for one thread at a time.
class Database {
 public:
  /// A statement's rows. It holds no lock once this is gone.
  class Rows {
   public:
    explicit Rows(SQLite::Statement& statement) : statement_(statement) {}
    Rows(const Rows&) = delete;
    Rows& operator=(const Rows&) = delete;
    ~Rows() { statement_.tryReset(); }

    bool next() { return statement_.executeStep(); }
    std::string text(int column) const { return statement_.getColumn(column).getString(); }
    std::int64_t integer(int column) const { return statement_.getColumn(column).getInt64(); }

   private:
    SQLite::Statement& statement_;
  };

  /// An empty path gives a private file that is deleted on close.
  explicit Database(const std::filesystem::path& file, int busy_milliseconds = 0)
      : connection_(file.string(),
                    SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE | SQLite::OPEN_NOMUTEX,
                    busy_milliseconds) {}

  /// `sql` must be a literal: its address is the key to the prepared statement.
  template <class... Values>
  Rows query(const char* sql, const Values&... values) {
    auto& statement = statements_.try_emplace(sql, connection_, sql).first->second;
    [[maybe_unused]] int place = 0;
    (statement.bind(++place, values), ...);
    return Rows(statement);
  }

  /// Gives the number of rows that it changed.
  template <class... Values>
  int run(const char* sql, const Values&... values) {
    query(sql, values...).next();
    return connection_.getChanges();
  }

  SQLite::Database& connection() { return connection_; }

 private:
  SQLite::Database connection_;
  std::map<const char*, SQLite::Statement> statements_;
};

}  // namespace drover::io
