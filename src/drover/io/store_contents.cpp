// What the journal holds of one session.

#include <drover/io/database.hpp>
#include <drover/io/event_log.hpp>
#include <drover/io/store.hpp>

namespace drover::io {
namespace {

RawJson as_json(const Database::Rows& row) { return {row.text(0)}; }

TurnInfo as_turn(const Database::Rows& row) {
  return {{row.text(0)},
          static_cast<std::uint64_t>(row.integer(1)),
          static_cast<std::uint64_t>(row.integer(2)),
          from_name<TurnStatus>(row.text(3))};
}

StoredInput as_input(const Database::Rows& row) {
  return {row.text(0), {row.text(1)}, {row.text(2)}, from_name<InputStatus>(row.text(3))};
}

}  // namespace

void Store::add_turn(SessionKey session, const TurnInfo& turn, const RawJson& prompt) {
  database_->run("INSERT INTO turns (session, id, seq) VALUES (?, ?, ?)", session, turn.id.value,
                 turn.seq);
  database_->run("INSERT INTO prompts VALUES (?, ?, ?)", session, turn.id.value, prompt.text);
  mirror(session, Write::Kind::turn, turn.id.value, turn.seq, prompt.text);
}

std::vector<TurnInfo> Store::turns(SessionKey session) {
  return database_->collect(
      as_turn, "SELECT id, seq, started, status FROM turns WHERE session = ? ORDER BY seq",
      session);
}

TurnInfo Store::turn(SessionKey session, const TurnId& turn) {
  auto row =
      database_->query("SELECT id, seq, started, status FROM turns WHERE session = ? AND id = ?",
                       session, turn.value);
  if (!row.next()) throw Failure(ErrorCode::not_found, "there is no turn `" + turn.value + "`");
  return as_turn(row);
}

RawJson Store::prompt(SessionKey session, const TurnId& turn) {
  return {database_->text("SELECT prompt FROM prompts WHERE session = ? AND turn = ?", session,
                          turn.value)};
}

void Store::add_event(SessionKey session, const Event& event) {
  log_->append(session, event);
  mirror(session, Write::Kind::event, event.json);
  if (event.as<TurnStarted>() != nullptr) {
    database_->run("UPDATE turns SET started = ? WHERE session = ? AND id = ?", event.seq, session,
                   event.turn.value);
  } else if (const auto* finished = event.as<TurnFinished>()) {
    database_->run("UPDATE turns SET status = ? WHERE session = ? AND id = ?",
                   std::string(name_of(finished->status)), session, event.turn.value);
    database_->run(
        "UPDATE sessions SET updated = unixepoch() WHERE key = ? AND updated < unixepoch()",
        session);
  } else if (const auto* receipt = event.as<InputReceipt>()) {
    database_->run("UPDATE inputs SET status = ? WHERE session = ? AND id = ?",
                   std::string(name_of(receipt->status)), session, receipt->id);
  }
}

std::uint64_t Store::last_seq(SessionKey session) { return log_->last_seq(session); }

std::vector<Event> Store::events(const SessionId& session, std::uint64_t after,
                                 std::size_t max_bytes, bool as_text) {
  std::vector<Event> events;
  std::size_t bytes = 0;
  log_->read(key_of(session), after, [&](std::string json) {
    bytes += json.size();
    events.push_back(as_text ? Event{.seq = after + events.size() + 1, .json = std::move(json)}
                             : parse_event(std::move(json)));
    return bytes < max_bytes;
  });
  return events;
}

void Store::scan(SessionKey session, std::uint64_t after, const std::function<bool(Event)>& visit) {
  log_->read(session, after, [&](std::string json) { return visit(parse_event(std::move(json))); });
}

void Store::scan(SessionKey session, std::uint64_t after, std::string_view type,
                 const std::function<bool(Event)>& visit) {
  auto rows = database_->query(
      "SELECT event FROM events WHERE session = ? AND seq > ? AND instr(event, ?) ORDER BY seq",
      session, after, json_string(type).text);
  while (rows.next()) {
    if (auto event = parse_event(rows.text(0)); event.type() == type && !visit(std::move(event)))
      return;
  }
}

void Store::add_input(SessionKey session, const StoredInput& input) {
  database_->run("INSERT INTO inputs (session, id, turn, input) VALUES (?, ?, ?, ?)", session,
                 input.id, input.turn.value, input.input.text);
  mirror(session, Write::Kind::input, input.id, input.turn.value, input.input.text);
}

std::vector<StoredInput> Store::inputs(SessionKey session, const TurnId& turn) {
  return database_->collect(
      as_input,
      "SELECT id, turn, input, status FROM inputs WHERE session = ? AND turn = ? ORDER BY rowid",
      session, turn.value);
}

std::optional<StoredInput> Store::input(SessionKey session, const std::string& id) {
  auto row = database_->query(
      "SELECT id, turn, input, status FROM inputs WHERE session = ? AND id = ?", session, id);
  return row.next() ? std::optional(as_input(row)) : std::nullopt;
}

void Store::add_note(SessionKey session, const Note& note) {
  if (const auto* attempt = std::get_if<Attempt>(&note)) {
    database_->run("INSERT OR IGNORE INTO attempts VALUES (?, ?, ?, ?)", session,
                   attempt->turn.value, attempt->thread, attempt->id);
    mirror(session, Write::Kind::attempt, attempt->turn.value, attempt->thread, attempt->id);
  } else if (const auto* item = std::get_if<HistoryItem>(&note)) {
    database_->run("INSERT INTO history VALUES (?, ?, ?)", session, item->turn.value,
                   item->item.text);
    mirror(session, Write::Kind::history, item->turn.value, item->item.text);
  } else {
    const auto& turn = std::get<Cancellation>(note).turn.value;
    database_->run("UPDATE turns SET cancelled = 1 WHERE session = ? AND id = ?", session, turn);
    mirror(session, Write::Kind::cancellation, turn);
  }
}

std::vector<Attempt> Store::attempts(SessionKey session) {
  return database_->collect(
      [](const auto& row) { return Attempt{{row.text(0)}, row.text(1), row.text(2)}; },
      "SELECT turn, thread, id FROM attempts WHERE session = ?", session);
}

std::vector<RawJson> Store::history(SessionKey session, const TurnId& turn) {
  return database_->collect(
      as_json, "SELECT item FROM history WHERE session = ? AND turn = ? ORDER BY rowid", session,
      turn.value);
}

void Store::set_history(SessionKey session, const TurnId& turn, const std::vector<RawJson>& items) {
  database_->run("DELETE FROM history WHERE session = ? AND turn = ?", session, turn.value);
  mirror(session, Write::Kind::no_history, turn.value);
  for (const auto& item : items) add_note(session, HistoryItem{turn, item});
}

std::string Store::issuer(SessionKey session) {
  return database_->text("SELECT issuer FROM sessions WHERE key = ?", session);
}

void Store::set_issuer(SessionKey session, const std::string& issuer) {
  database_->run("UPDATE sessions SET issuer = ? WHERE key = ?", issuer, session);
  mirror(session, Write::Kind::issuer, issuer);
}

Spend Store::add_spending(SessionKey session, const std::string& account, const Spend& spend) {
  auto total = database_->query(
      "INSERT INTO spending VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET "
      "tokens = tokens + ?3, steps = steps + ?4, milliseconds = milliseconds + ?5, nanos = nanos + "
      "?6 "
      "RETURNING tokens, steps, milliseconds, nanos",
      session, account, spend.tokens, spend.steps, spend.time.count(), spend.nanos);
  total.next();
  const Spend sum{total.integer(0), total.integer(1), Duration(total.integer(2)), total.integer(3)};
  if (mirror_ != nullptr && session == SessionKey{}) return mirror_->spent(account, sum);
  mirror(session, Write::Kind::spending, account, spend.tokens, spend.steps, spend.time.count(),
         spend.nanos);
  return sum;
}

void Store::add_message(SessionKey session, const RawJson& message) {
  database_->run("INSERT INTO messages VALUES (?, ?)", session, message.text);
  mirror(session, Write::Kind::message, message.text);
}

std::vector<RawJson> Store::messages(SessionKey session) {
  return database_->collect(
      as_json, "SELECT message FROM messages WHERE session = ? ORDER BY rowid", session);
}

void Store::put_thread(SessionKey session, const StoredThread& thread) {
  database_->run("REPLACE INTO threads VALUES (?, ?, ?, ?, ?, ?)", session, thread.id, thread.home,
                 thread.rollout, thread.shape, thread.live);
  mirror(session, Write::Kind::thread, thread.id, thread.home, thread.rollout, thread.shape,
         thread.live);
}

void Store::forget_thread(SessionKey session, const std::string& id) {
  database_->run("DELETE FROM threads WHERE session = ? AND id = ?", session, id);
  mirror(session, Write::Kind::no_thread, id);
}

std::vector<StoredThread> Store::threads(SessionKey session) {
  return database_->collect(
      [](const auto& row) {
        return StoredThread{row.text(0), row.text(1), row.text(2), row.text(3),
                            row.integer(4) != 0};
      },
      "SELECT id, home, rollout, shape, live FROM threads WHERE session = ?", session);
}

}  // namespace drover::io
