#pragma once

#include <drover/io/owner_locks.hpp>
#include <drover/messages/event.hpp>

#include <functional>
#include <unordered_map>

namespace drover::io {

class Database;

/// The events of a journal's sessions, each session's in order.
///
/// An index by session would make a commit write one page for each session that streams. So a
/// piece of text first goes into `pieces`, which grows at its end, with a link to the one before;
/// the small table `chains` has the end of each session's chain. But there a reader needs a page
/// for each piece. So any other event, or half a page of pieces, closes the chain: its row in
/// `events` gets a copy of them all, its `run`. `pieces` shrinks at its front, up to the oldest
/// chain that is open.
class EventLog {
 public:
  using Visit = std::function<bool(std::string)>;

  explicit EventLog(Database& database) : database_(database) {}

  void append(SessionKey session, const Event& event);
  std::uint64_t last_seq(SessionKey session);

  /// Gives `visit` the JSON of each event behind `after`, for as long as it returns true.
  void read(SessionKey session, std::uint64_t after, const Visit& visit);

  void erase(SessionKey session);

  /// What was appended since the last commit is gone.
  void rolled_back();

 private:
  struct Chain {
    std::int64_t last = 0;  ///< 0 if there is none.
    std::uint64_t seq = 0;  ///< Of the last.
  };

  /// The pieces of a chain up to `seq`, each with a line's end.
  struct Run {
    std::uint64_t seq = 0;
    std::string lines;
  };

  Chain open_chain(SessionKey session);
  std::string read_chain(Chain chain, std::uint64_t after);
  Run& run_of(SessionKey session, Chain chain);
  void add_row(SessionKey session, std::uint64_t seq, const std::string& json, Chain chain,
               const std::string& run);
  void close_chain(SessionKey session);
  void survey_chains();
  void drop_copied_pieces();

  Database& database_;
  std::unordered_map<SessionKey, Run> runs_;  ///< Only saves reading open chains back.
  std::int64_t copied_below_ = 0;             ///< No open chain has a piece with a lesser key.
};

}  // namespace drover::io
