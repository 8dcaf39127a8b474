#include <drover/io/database.hpp>
#include <drover/io/store.hpp>

#include <fcntl.h>
#include <fmt/core.h>

namespace drover::io {
namespace {

constexpr int busy_milliseconds = 30'000;

constexpr const char* tables = R"(
  CREATE TABLE sessions (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    created INTEGER NOT NULL DEFAULT (unixepoch()),
    settings TEXT NOT NULL,
    thread TEXT NOT NULL DEFAULT '',
    instructions TEXT NOT NULL DEFAULT '');
  CREATE TABLE turns (
    session INTEGER NOT NULL, id TEXT NOT NULL, status TEXT, prompt TEXT NOT NULL,
    UNIQUE (session, id));
  CREATE TABLE events (
    session INTEGER NOT NULL, seq INTEGER NOT NULL, event TEXT NOT NULL,
    UNIQUE (session, seq));
  CREATE TABLE history (session INTEGER NOT NULL, item TEXT NOT NULL);
  CREATE INDEX history_by_session ON history (session);
)";

std::int64_t row(SessionKey key) { return static_cast<std::int64_t>(key); }

/// Locks or unlocks the byte at a session's key. The kernel unlocks it when its process dies.
bool set_lock(const File& owners, SessionKey key, short type) {
  struct flock range{};
  range.l_type = type;
  range.l_start = row(key);
  range.l_len = 1;
  return fcntl(owners.get(), F_OFD_SETLK, &range) == 0;
}

Failure storage_failure(const fs::path& file, const SQLite::Exception& error) {
  return {ErrorCode::storage_error, fmt::format("{}: {}", file.string(), error.what())};
}

}  // namespace

Store::Store(const fs::path& state_dir) : file_(state_dir / "journal.sqlite") {
  make_private_dir(state_dir);
  // SQLite does not wait for another process that is switching the journal's mode.
  const auto opening = lock_file(state_dir / "open.lock");
  owners_ = std::make_shared<File>(state_dir / "owners.lock", O_RDWR | O_CREAT);
  // Made here to be private. Closing an existing one would drop this process's locks on it.
  if (!fs::exists(file_)) const File created(file_, O_WRONLY | O_CREAT);
  try {
    database_ = std::make_unique<Database>(file_, busy_milliseconds);
    auto& connection = database_->connection();
    const int format = connection.execAndGet("PRAGMA user_version").getInt();
    if (format > state_format) {
      throw Failure(ErrorCode::storage_error,
                    fmt::format("{} has format {}, from a newer Drover; this one reads format {}",
                                state_dir.string(), format, state_format));
    }
    connection.exec(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
        "PRAGMA journal_size_limit = 16777216");
    if (format == 0) {
      transact([&] {
        connection.exec(fmt::format("{} PRAGMA user_version = {}", tables, state_format));
      });
    }
  } catch (const SQLite::Exception& error) {
    throw storage_failure(file_, error);
  }
}

Store::~Store() = default;

void Store::transact(const std::function<void()>& work) {
  try {
    database_->run("BEGIN IMMEDIATE");
    work();
    database_->run("COMMIT");
  } catch (const SQLite::Exception& error) {
    database_->connection().tryExec("ROLLBACK");
    throw storage_failure(file_, error);
  } catch (...) {
    database_->connection().tryExec("ROLLBACK");
    throw;
  }
}

std::optional<RawJson> Store::settings(const SessionId& session) {
  auto rows = database_->query("SELECT settings FROM sessions WHERE id = ?", session.value);
  if (!rows.next()) return std::nullopt;
  return RawJson{rows.text(0)};
}

ClaimedSession Store::claim(const SessionId& session, const RawJson& settings) {
  const auto number = [&](const char* sql, const auto& value) {
    auto rows = database_->query(sql, value);
    return rows.next() ? rows.integer(0) : 0;
  };
  database_->run("INSERT OR IGNORE INTO sessions (id, settings) VALUES (?, '')", session.value);
  const auto key = number("SELECT key FROM sessions WHERE id = ?", session.value);
  ClaimedSession claimed{SessionKey{key}, own(session, SessionKey{key})};
  database_->run("UPDATE sessions SET settings = ? WHERE key = ?", settings.text, key);
  claimed.last_seq =
      static_cast<std::uint64_t>(number("SELECT max(seq) FROM events WHERE session = ?", key));
  auto turns =
      database_->query("SELECT id, status FROM turns WHERE session = ? ORDER BY rowid", key);
  for (; turns.next(); ++claimed.turn_count) {
    if (turns.text(1).empty()) claimed.unfinished_turns.push_back({turns.text(0)});
  }
  return claimed;
}

Ownership Store::own(const SessionId& session, SessionKey key) {
  if (!set_lock(*owners_, key, F_WRLCK)) {
    if (errno != EAGAIN && errno != EACCES) throw_errno(owners_->path());
    throw Failure(ErrorCode::session_busy,
                  fmt::format("session `{}` is in use by another Drover process", session.value));
  }
  return {owners_.get(), [owners = owners_, key](const void*) { set_lock(*owners, key, F_UNLCK); }};
}

void Store::add_turn(SessionKey session, const TurnId& turn, const RawJson& prompt) {
  database_->run("INSERT INTO turns (session, id, prompt) VALUES (?, ?, ?)", row(session),
                 turn.value, prompt.text);
}

bool Store::has_completed_turn(SessionKey session) {
  return database_
      ->query("SELECT 1 FROM turns WHERE session = ? AND status = 'completed'", row(session))
      .next();
}

void Store::add_event(SessionKey session, const Event& event) {
  database_->run("INSERT INTO events VALUES (?, ?, ?)", row(session),
                 static_cast<std::int64_t>(event.seq), event.json);
  if (const auto* finished = event.as<TurnFinished>()) {
    database_->run("UPDATE turns SET status = ? WHERE session = ? AND id = ?",
                   std::string(name_of(finished->status)), row(session), event.turn.value);
  }
}

std::vector<Event> Store::events(const SessionId& session, std::uint64_t after,
                                 std::size_t max_bytes) {
  if (!settings(session)) {
    throw Failure(ErrorCode::not_found, fmt::format("there is no session `{}`", session.value));
  }
  auto rows = database_->query(
      "SELECT event FROM events WHERE session = (SELECT key FROM sessions WHERE id = ?) "
      "AND seq > ? ORDER BY seq",
      session.value, static_cast<std::int64_t>(after));
  std::vector<Event> events;
  for (std::size_t bytes = 0; bytes < max_bytes && rows.next();
       bytes += events.back().json.size()) {
    events.push_back(parse_event(rows.text(0)));
  }
  return events;
}

void Store::set_thread(SessionKey session, const StoredThread& thread) {
  database_->run("UPDATE sessions SET thread = ?, instructions = ? WHERE key = ?", thread.id,
                 thread.instructions, row(session));
}

StoredThread Store::thread(SessionKey session) {
  auto rows =
      database_->query("SELECT thread, instructions FROM sessions WHERE key = ?", row(session));
  return rows.next() ? StoredThread{rows.text(0), rows.text(1)} : StoredThread{};
}

void Store::add_history(SessionKey session, const RawJson& item) {
  database_->run("INSERT INTO history VALUES (?, ?)", row(session), item.text);
}

std::vector<RawJson> Store::history(SessionKey session) {
  auto rows =
      database_->query("SELECT item FROM history WHERE session = ? ORDER BY rowid", row(session));
  std::vector<RawJson> items;
  while (rows.next()) items.push_back({rows.text(0)});
  return items;
}

}  // namespace drover::io
