#include <drover/io/database.hpp>
#include <drover/io/event_log.hpp>

#include <algorithm>

namespace drover::io {
namespace {

/// Two such runs fill a page. Each session that streams has one in memory.
constexpr std::size_t max_run_bytes = 1900;
constexpr std::size_t max_kept_runs = 32768;
constexpr std::int64_t pieces_per_drop = 128;
constexpr std::int64_t pieces_per_survey = 32 * pieces_per_drop;

/// A chain is left behind once each that is open could have had so many pieces since it began.
constexpr std::int64_t pieces_per_chain = 64;

bool is_piece(const Event& event) {
  return event.as<TextDelta>() != nullptr || event.as<ReasoningDelta>() != nullptr ||
         event.as<ToolOutput>() != nullptr;
}

/// Gives `visit` the last lines of a run, so many at most. Tells whether it wants more.
bool visit_run(std::string_view lines, std::uint64_t most, const EventLog::Visit& visit) {
  for (auto left = static_cast<std::uint64_t>(std::ranges::count(lines, '\n')); left > 0; --left) {
    const auto end = lines.find('\n');
    if (left <= most && !visit(std::string(lines.substr(0, end)))) return false;
    lines.remove_prefix(end + 1);
  }
  return true;
}

}  // namespace

EventLog::Chain EventLog::open_chain(SessionKey session) {
  auto row = database_.query("SELECT last, seq FROM chains WHERE session = ?", session);
  return row.next() ? Chain{row.integer(0), static_cast<std::uint64_t>(row.integer(1))} : Chain{};
}

std::string EventLog::read_chain(Chain chain, std::uint64_t after) {
  std::string lines;
  for (; chain.last != 0 && chain.seq > after; --chain.seq) {
    auto row = database_.query("SELECT earlier, event FROM pieces WHERE key = ?", chain.last);
    row.next();
    chain.last = row.integer(0);
    lines.insert(0, row.text(1) + '\n');
  }
  return lines;
}

/// Another process may have begun, lengthened or closed the chain.
EventLog::Run& EventLog::run_of(SessionKey session, Chain chain) {
  if (runs_.size() > max_kept_runs) runs_.clear();
  auto& run = runs_[session];
  if (run.seq != chain.seq) run = {chain.seq, read_chain(chain, 0)};
  return run;
}

void EventLog::append(SessionKey session, const Event& event) {
  const auto chain = open_chain(session);
  auto& run = run_of(session, chain);
  if (!is_piece(event) || run.lines.size() + event.json.size() > max_run_bytes)
    return add_row(session, event.seq, event.json, chain, run.lines);
  database_.run("INSERT INTO pieces (earlier, event) VALUES (?, ?)", chain.last, event.json);
  const auto key = database_.connection().getLastInsertRowid();
  chain.last == 0
      ? database_.run("INSERT INTO chains VALUES (?1, ?2, ?3, ?2)", session, key, event.seq)
      : database_.run("UPDATE chains SET last = ?2, seq = ?3 WHERE session = ?1", session, key,
                      event.seq);
  run.seq = event.seq;
  run.lines.reserve(max_run_bytes + 1);
  run.lines.append(event.json).push_back('\n');
  if (key % pieces_per_drop != 0) return;
  if (copied_below_ == 0 || key % pieces_per_survey == 0) survey_chains();
  drop_copied_pieces();
}

/// The row keeps the link to its chain, for `erase`.
void EventLog::add_row(SessionKey session, std::uint64_t seq, const std::string& json, Chain chain,
                       const std::string& run) {
  database_.run("INSERT INTO events VALUES (?, ?, ?, ?, ?)", session, seq, json, chain.last, run);
  if (chain.last != 0) database_.run("DELETE FROM chains WHERE session = ?", session);
  runs_.erase(session);
}

void EventLog::close_chain(SessionKey session) {
  const auto chain = open_chain(session);
  auto lines = std::move(run_of(session, chain).lines);
  lines.pop_back();
  const auto last = lines.rfind('\n') + 1;
  add_row(session, chain.seq, lines.substr(last), chain, lines.substr(0, last));
}

void EventLog::survey_chains() {
  // A last row that is nobody's keeps the keys that `erase` follows from being used again.
  database_.run("INSERT INTO pieces (earlier, event) VALUES (0, '')");
  const auto newest = database_.connection().getLastInsertRowid();
  const auto [open, oldest] =
      database_
          .collect([](const auto& row) { return std::pair(row.integer(0), row.integer(1)); },
                   "SELECT count(*), min(first) FROM chains")
          .front();
  copied_below_ = oldest;
  const auto behind = newest - pieces_per_survey - open * pieces_per_chain;
  if (oldest >= behind) return;
  for (const auto session : database_.collect(
           [](const auto& row) { return SessionKey{row.integer(0)}; },
           "SELECT session FROM chains WHERE first < ? ORDER BY first LIMIT 128", behind))
    close_chain(session);
}

/// Few enough not to hold up the commit, yet more than have come since the last time.
void EventLog::drop_copied_pieces() {
  database_.run("DELETE FROM pieces WHERE key < min(?, (SELECT min(key) FROM pieces) + ?)",
                copied_below_, 2 * pieces_per_drop);
}

void EventLog::rolled_back() {
  runs_.clear();
  copied_below_ = 0;
}

std::uint64_t EventLog::last_seq(SessionKey session) {
  const auto indexed = database_.integer("SELECT max(seq) FROM events WHERE session = ?", session);
  return std::max(static_cast<std::uint64_t>(indexed), open_chain(session).seq);
}

void EventLog::read(SessionKey session, std::uint64_t after, const Visit& visit) {
  // The statement keeps one snapshot until all has been read.
  auto snapshot = database_.query("SELECT 1 FROM sessions WHERE key = ?", session);
  snapshot.next();
  auto rows = database_.query(
      "SELECT seq, event, run FROM events WHERE session = ? AND seq > ? ORDER BY seq", session,
      after);
  while (rows.next()) {
    const auto wanted = static_cast<std::uint64_t>(rows.integer(0)) - 1 - after;
    if (!visit_run(rows.text(2), wanted, visit) || !visit(rows.text(1))) return;
  }
  const auto chain = open_chain(session);
  visit_run(read_chain(chain, after), chain.seq, visit);
}

void EventLog::erase(SessionKey session) {
  database_.run(
      "WITH RECURSIVE own (key) AS (SELECT pieces FROM events WHERE session = ?1 AND pieces != 0 "
      "UNION ALL SELECT last FROM chains WHERE session = ?1 "
      "UNION ALL SELECT earlier FROM pieces JOIN own USING (key)) DELETE FROM pieces WHERE key IN "
      "own",
      session);
  database_.run("DELETE FROM events WHERE session = ?", session);
  database_.run("DELETE FROM chains WHERE session = ?", session);
  runs_.erase(session);
}

}  // namespace drover::io
