// A session's events, in order.
//
// An index by session would make a commit write one page for each session that streams. So pieces
// of text go into `pieces`, which only grows at its end, each with a link to the one before. The
// next row of `events` holds the end of such a chain; until there is one, the small table `chains`
// does.

#include <drover/io/database.hpp>
#include <drover/io/store.hpp>

namespace drover::io {
namespace {

/// Every so many events are indexed whatever they are, which bounds the walk to a cursor.
constexpr std::uint64_t max_chain = 64;

struct Chain {
  std::int64_t last = 0;  ///< 0 if it is empty.
  std::uint64_t seq = 0;  ///< Of the last.
};

Chain open_chain(Database& database, SessionKey session) {
  auto row = database.query("SELECT last, seq FROM chains WHERE session = ?", session);
  return row.next() ? Chain{row.integer(0), static_cast<std::uint64_t>(row.integer(1))} : Chain{};
}

/// Gives `visit` the chain's pieces behind `after`. Tells whether it wants more.
bool read_chain(Database& database, Chain chain, std::uint64_t after,
                const std::function<bool(std::string)>& visit) {
  std::vector<std::string> pieces;
  for (; chain.last != 0 && chain.seq > after; --chain.seq) {
    auto row = database.query("SELECT earlier, event FROM pieces WHERE key = ?", chain.last);
    row.next();
    chain.last = row.integer(0);
    pieces.push_back(row.text(1));
  }
  for (; !pieces.empty(); pieces.pop_back()) {
    if (!visit(std::move(pieces.back()))) return false;
  }
  return true;
}

}  // namespace

void Store::append(SessionKey session, const Event& event) {
  const auto chain = open_chain(*database_, session);
  const bool is_piece = event.as<TextDelta>() != nullptr || event.as<ReasoningDelta>() != nullptr ||
                        event.as<ToolOutput>() != nullptr;
  if (is_piece && event.seq % max_chain != 0) {
    database_->run("INSERT INTO pieces (earlier, event) VALUES (?, ?)", chain.last, event.json);
    database_->run("REPLACE INTO chains VALUES (?, last_insert_rowid(), ?)", session, event.seq);
    return;
  }
  database_->run("INSERT INTO events VALUES (?, ?, ?, ?)", session, event.seq, event.json,
                 chain.last);
  if (chain.last != 0) database_->run("DELETE FROM chains WHERE session = ?", session);
}

std::uint64_t Store::last_seq(SessionKey session) {
  const auto indexed = database_->integer("SELECT max(seq) FROM events WHERE session = ?", session);
  return std::max(static_cast<std::uint64_t>(indexed), open_chain(*database_, session).seq);
}

void Store::read_log(SessionKey session, std::uint64_t after,
                     const std::function<bool(std::string)>& visit) {
  // The statement keeps one snapshot until both have been read.
  auto snapshot = database_->query(
      "SELECT last, seq FROM chains WHERE session = ? UNION ALL SELECT 0, 0", session);
  snapshot.next();
  auto rows = database_->query(
      "SELECT pieces, seq, event FROM events WHERE session = ? AND seq > ? ORDER BY seq", session,
      after);
  while (rows.next()) {
    const Chain before{rows.integer(0), static_cast<std::uint64_t>(rows.integer(1) - 1)};
    if (!read_chain(*database_, before, after, visit) || !visit(rows.text(2))) return;
  }
  read_chain(*database_, {snapshot.integer(0), static_cast<std::uint64_t>(snapshot.integer(1))},
             after, visit);
}

std::vector<Event> Store::events(const SessionId& session, std::uint64_t after,
                                 std::size_t max_bytes, bool as_text) {
  std::vector<Event> events;
  std::size_t bytes = 0;
  read_log(key_of(session), after, [&](std::string json) {
    bytes += json.size();
    events.push_back(as_text ? Event{.seq = after + events.size() + 1, .json = std::move(json)}
                             : parse_event(std::move(json)));
    return bytes < max_bytes;
  });
  return events;
}

void Store::scan(SessionKey session, std::uint64_t after, const std::function<bool(Event)>& visit) {
  read_log(session, after, [&](std::string json) { return visit(parse_event(std::move(json))); });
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

void Store::erase_pieces(SessionKey session) {
  database_->run(
      "WITH RECURSIVE own (key) AS (SELECT pieces FROM events WHERE session = ?1 AND pieces != 0 "
      "UNION ALL SELECT last FROM chains WHERE session = ?1 "
      "UNION ALL SELECT earlier FROM pieces JOIN own USING (key)) DELETE FROM pieces WHERE key IN "
      "own",
      session);
}

}  // namespace drover::io
