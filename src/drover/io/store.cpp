// The journal's file and its sessions. Their contents are in `store_contents.cpp`.

#include <drover/io/database.hpp>
#include <drover/io/event_log.hpp>
#include <drover/io/store.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <sqlite3.h>

#include <ranges>

namespace drover::io {
namespace {

constexpr int busy_milliseconds = 30'000;

/// Each takes the journal from one format to the next.
constexpr std::array<const char*, state_format> migrations{R"(
  CREATE TABLE sessions (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    created INTEGER NOT NULL DEFAULT (unixepoch()),
    updated INTEGER NOT NULL DEFAULT (unixepoch()),
    owner TEXT NOT NULL DEFAULT '',
    doorbell TEXT NOT NULL DEFAULT '',
    cancel_asked INTEGER NOT NULL DEFAULT 0,
    cancel_failure TEXT NOT NULL DEFAULT '',
    issuer TEXT NOT NULL DEFAULT '',
    settings TEXT NOT NULL);
  CREATE TABLE turns (
    session INTEGER NOT NULL, id TEXT NOT NULL, seq INTEGER NOT NULL,
    started INTEGER NOT NULL DEFAULT 0, cancelled INTEGER NOT NULL DEFAULT 0, status TEXT,
    PRIMARY KEY (session, id)) WITHOUT ROWID;
  CREATE TABLE prompts (
    session INTEGER NOT NULL, turn TEXT NOT NULL, prompt TEXT NOT NULL, UNIQUE (session, turn));
  CREATE TABLE inputs (
    session INTEGER NOT NULL, id TEXT NOT NULL, turn TEXT NOT NULL, status TEXT, input TEXT NOT NULL,
    UNIQUE (session, id));
  CREATE TABLE events (
    session INTEGER NOT NULL, seq INTEGER NOT NULL, event TEXT NOT NULL, UNIQUE (session, seq));
  CREATE TABLE attempts (
    session INTEGER NOT NULL, turn TEXT NOT NULL, thread TEXT NOT NULL, id TEXT NOT NULL,
    PRIMARY KEY (session, turn, thread, id)) WITHOUT ROWID;
  CREATE TABLE history (session INTEGER NOT NULL, turn TEXT NOT NULL, item TEXT NOT NULL);
  CREATE INDEX history_by_turn ON history (session, turn);
  CREATE TABLE messages (session INTEGER NOT NULL, message TEXT NOT NULL);
  CREATE INDEX messages_by_session ON messages (session);
  CREATE TABLE threads (
    session INTEGER NOT NULL, id TEXT NOT NULL, home TEXT NOT NULL, rollout TEXT NOT NULL,
    shape TEXT NOT NULL, live INTEGER NOT NULL, PRIMARY KEY (session, id)) WITHOUT ROWID;
)",
                                                           R"(
  ALTER TABLE events ADD pieces INTEGER NOT NULL DEFAULT 0;
  CREATE TABLE pieces (key INTEGER PRIMARY KEY, earlier INTEGER NOT NULL, event TEXT NOT NULL);
  CREATE TABLE chains (session INTEGER PRIMARY KEY, last INTEGER NOT NULL, seq INTEGER NOT NULL);
)",
                                                           R"(
  CREATE TABLE spending (
    session INTEGER NOT NULL, account TEXT NOT NULL, tokens INTEGER NOT NULL, steps INTEGER NOT NULL,
    milliseconds INTEGER NOT NULL, nanos INTEGER NOT NULL, PRIMARY KEY (session, account)) WITHOUT ROWID;
)",
                                                           R"(
  ALTER TABLE events ADD run TEXT NOT NULL DEFAULT '';
  ALTER TABLE chains ADD first INTEGER NOT NULL DEFAULT 0;
  UPDATE events SET run = (
    WITH RECURSIVE chain (key, earlier, event) AS (
      SELECT * FROM pieces WHERE key = events.pieces
      UNION ALL SELECT pieces.* FROM chain JOIN pieces ON pieces.key = chain.earlier)
    SELECT group_concat(event || char(10), '') FROM (SELECT event FROM chain ORDER BY key))
  WHERE pieces != 0;
)"};

Failure storage_failure(const fs::path& file, const SQLite::Exception& error) {
  return {ErrorCode::storage_error, fmt::format("{}: {}", file.string(), error.what())};
}

Event::Time from_seconds(std::int64_t seconds) {
  return Event::Time(std::chrono::seconds(seconds));
}

}  // namespace

Store::Store(const fs::path& state_dir, bool on_mount) : file_(state_dir / "journal.sqlite") {
  make_private_dir(state_dir);
  // SQLite does not wait for another process that is switching the journal's mode.
  const auto opening = lock_file(state_dir / "open.lock");
  owners_ = std::make_shared<OwnerLocks>(state_dir / "owners.lock");
  // Made here to be private. Closing an existing one would drop this process's locks on it.
  if (!fs::exists(file_)) const File created(file_, O_WRONLY | O_CREAT);
  try {
    database_ = std::make_unique<Database>(file_, busy_milliseconds);
    log_ = std::make_unique<EventLog>(*database_);
    auto& connection = database_->connection();
    const int format = connection.execAndGet("PRAGMA user_version").getInt();
    if (format > state_format) {
      throw Failure(ErrorCode::storage_error,
                    fmt::format("{} has format {}, from a newer Drover; this one reads format {}",
                                state_dir.string(), format, state_format));
    }
    // What is deleted must leave no trace: its session may be erased later.
    connection.exec(
        "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 67108864; "
        "PRAGMA wal_autocheckpoint = 16384; PRAGMA secure_delete = ON");
    if (on_mount) {
      connection.exec("PRAGMA journal_mode = TRUNCATE");
    } else if (format == 0) {
      connection.exec("PRAGMA journal_mode = WAL");
    }
    if (format == state_format) return;
    transact([&] {
      for (const char* step : migrations | std::views::drop(format)) connection.exec(step);
      connection.exec(fmt::format("PRAGMA user_version = {}", state_format));
    });
  } catch (const SQLite::Exception& error) {
    throw storage_failure(file_, error);
  }
}

Store::~Store() = default;

void Store::transact(const std::function<void()>& work, Access access) {
  const auto roll_back = [this] {
    database_->connection().tryExec("ROLLBACK");
    log_->rolled_back();
    if (mirror_ != nullptr) mirror_->rolled_back();
  };
  try {
    access == Access::write ? database_->run("BEGIN IMMEDIATE") : database_->run("BEGIN");
    work();
    if (mirror_ != nullptr) mirror_->keep();
    database_->run("COMMIT");
    if (mirror_ != nullptr) mirror_->committed();
  } catch (const SQLite::Exception& error) {
    roll_back();
    throw storage_failure(file_, error);
  } catch (...) {
    roll_back();
    throw;
  }
}

void Store::checkpoint() {
  auto* const connection = database_->connection().getHandle();
  int logged = 0;
  sqlite3_wal_checkpoint_v2(connection, "main", SQLITE_CHECKPOINT_PASSIVE, &logged, nullptr);
  // If a commit came meanwhile, SQLite leaves it to the next checkpoint to sync the copies.
  sqlite3_file* file = nullptr;
  sqlite3_file_control(connection, "main", SQLITE_FCNTL_FILE_POINTER, static_cast<void*>(&file));
  if (logged > 0 && file != nullptr) file->pMethods->xSync(file, SQLITE_SYNC_NORMAL);
}

void Store::wipe_traces() {
  if (std::exchange(erased_, false))
    database_->connection().tryExec("PRAGMA wal_checkpoint(TRUNCATE)");
}

std::optional<SessionKey> Store::find(const SessionId& session) {
  const auto key = database_->integer("SELECT key FROM sessions WHERE id = ?", session.value);
  return key == 0 ? std::nullopt : std::optional(SessionKey{key});
}

SessionKey Store::key_of(const SessionId& session) {
  if (const auto key = find(session)) return *key;
  throw Failure(ErrorCode::not_found, fmt::format("there is no session `{}`", session.value));
}

SessionKey Store::create(const SessionId& session, const RawJson& settings) {
  if (database_->run("INSERT OR IGNORE INTO sessions (id, settings) VALUES (?, ?)", session.value,
                     settings.text) == 0) {
    throw Failure(ErrorCode::conflict, fmt::format("session `{}` exists already", session.value));
  }
  const auto key = key_of(session);
  if (mirror_ != nullptr) mirror_->created(key, session);
  mirror(key, Write::Kind::settings, settings.text);
  return key;
}

Ownership Store::own(const SessionId& session) {
  if (auto ownership = owners_->take(key_of(session))) return ownership;
  throw Failure(ErrorCode::session_busy,
                fmt::format("session `{}` is in use by another Drover process", session.value));
}

ClaimedSession Store::claim(const SessionId& session, const RawJson& settings,
                            const Claimant& claimant) {
  const auto found = find(session);
  const auto key = found ? *found : create(session, settings);
  ClaimedSession claimed{key, own(session), !found, last_seq(key), turns(key)};
  for (const auto& turn : claimed.turns) {
    if (turn.status) continue;
    claimed.unfinished.push_back(
        {turn, prompt(key, turn.id),
         database_->integer("SELECT cancelled FROM turns WHERE session = ? AND id = ?", key,
                            turn.id.value) != 0});
  }
  const auto owner = database_->text("SELECT owner FROM sessions WHERE key = ?", key);
  claimed.inherits = !owner.empty();
  if (!claimed.unfinished.empty() && claimed.inherits && owner != claimant.owner) {
    throw Failure(
        ErrorCode::session_busy,
        fmt::format("session `{0}` has unfinished turns that wait for `{1}`. Start that again, "
                    "or end them with `drover sessions cancel {0}`",
                    session.value, owner));
  }
  database_->run(
      "UPDATE sessions SET settings = ?, owner = ?, doorbell = ?, cancel_asked = 0, updated = "
      "unixepoch() "
      "WHERE key = ?",
      settings.text, claimant.owner, claimant.doorbell, key);
  if (found) mirror(key, Write::Kind::settings, settings.text);
  return claimed;
}

RawJson Store::settings(SessionKey session) {
  return {database_->text("SELECT settings FROM sessions WHERE key = ?", session)};
}

void Store::set_settings(SessionKey session, const RawJson& settings) {
  database_->run("UPDATE sessions SET settings = ? WHERE key = ?", settings.text, session);
  mirror(session, Write::Kind::settings, settings.text);
}

std::vector<SessionInfo> Store::list(const ListSessions& request, const std::string& owner) {
  // A space sorts before every character of an id, and a tilde behind.
  const auto ids = database_->collect(
      [](const auto& row) { return SessionId{row.text(0)}; },
      "SELECT id FROM sessions WHERE id >= ? AND id < ? AND NOT (? AND instr(id, '@')) AND (NOT ? "
      "OR owner = ? AND EXISTS "
      "(SELECT 1 FROM turns WHERE session = key AND status IS NULL)) ORDER BY id LIMIT ?",
      std::max(request.after.value + ' ', request.prefix), request.prefix + '~',
      request.without_tenants, request.own_unfinished, owner, request.limit);
  std::vector<SessionInfo> sessions;
  for (const auto& id : ids) sessions.emplace_back(describe(id)).turns = {};
  return sessions;
}

SessionInfo Store::describe(const SessionId& session) {
  const auto key = key_of(session);
  auto row =
      database_->query("SELECT created, updated, settings, owner FROM sessions WHERE key = ?", key);
  row.next();
  const auto record = row.text(2);
  SessionInfo info{session,
                   from_seconds(row.integer(0)),
                   from_seconds(row.integer(1)),
                   JsonView(record)["settings"].copy(),
                   row.text(3),
                   owners_->is_held(key)};
  info.last_seq = last_seq(key);
  info.memo = JsonView(record)["memo"].copy();
  info.turns = turns(key);
  info.turn_count = info.turns.size();
  for (const auto& turn : info.turns) info.unfinished_turns += turn.status ? 0 : 1;
  return info;
}

std::vector<SessionId> Store::unused_since(Event::Time time) {
  return database_->collect([](const auto& row) { return SessionId{row.text(0)}; },
                            "SELECT id FROM sessions WHERE updated * 1000 < ? AND NOT EXISTS "
                            "(SELECT 1 FROM turns WHERE session = key AND status IS NULL)",
                            time.time_since_epoch().count());
}

CancelRequest Store::cancel_request(SessionKey session) {
  auto row = database_->query(
      "SELECT cancel_asked, cancel_failure, doorbell FROM sessions WHERE key = ?", session);
  return row.next() ? CancelRequest{row.integer(0) != 0, row.text(1), row.text(2)}
                    : CancelRequest{};
}

void Store::set_cancel_request(SessionKey session, bool asked, const std::string& failure) {
  database_->run("UPDATE sessions SET cancel_asked = ?, cancel_failure = ? WHERE key = ?", asked,
                 failure, session);
}

void Store::erase(SessionKey session) {
  auto& connection = database_->connection();
  log_->erase(session);
  const auto key = static_cast<std::int64_t>(session);
  for (const char* table :
       {"turns", "prompts", "inputs", "attempts", "history", "messages", "threads", "spending"}) {
    connection.exec(fmt::format("DELETE FROM {} WHERE session = {}", table, key));
  }
  database_->run("DELETE FROM sessions WHERE key = ?", session);
  erased_ = true;
}

}  // namespace drover::io
