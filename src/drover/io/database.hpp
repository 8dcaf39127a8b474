#pragma once

#include <SQLiteCpp/SQLiteCpp.h>

#include <filesystem>
#include <map>
#include <vector>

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
    (bind(statement, ++place, values), ...);
    return Rows(statement);
  }

  /// What `read` makes of each row.
  template <class Read, class... Values>
  auto collect(const Read& read, const char* sql, const Values&... values) {
    auto rows = query(sql, values...);
    std::vector<decltype(read(rows))> all;
    while (rows.next()) all.push_back(read(rows));
    return all;
  }

  /// The first column of the first row; empty or 0 if there is none.
  template <class... Values>
  std::string text(const char* sql, const Values&... values) {
    auto rows = query(sql, values...);
    return rows.next() ? rows.text(0) : std::string();
  }

  template <class... Values>
  std::int64_t integer(const char* sql, const Values&... values) {
    auto rows = query(sql, values...);
    return rows.next() ? rows.integer(0) : 0;
  }

  /// Gives the number of rows that it changed.
  template <class... Values>
  int run(const char* sql, const Values&... values) {
    query(sql, values...).next();
    return connection_.getChanges();
  }

  SQLite::Database& connection() { return connection_; }

 private:
  template <class Value>
  static void bind(SQLite::Statement& statement, int place, const Value& value) {
    if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
      statement.bind(place, static_cast<std::int64_t>(value));
    } else {
      statement.bind(place, value);
    }
  }

  SQLite::Database connection_;
  std::map<const char*, SQLite::Statement> statements_;
};

}  // namespace drover::io
