#pragma once

#include <drover/cluster/stream.hpp>
#include <drover/io/mirror.hpp>

namespace drover::cluster {

/// Whose a session is.
struct Title {
  std::string worker{};     ///< Its owner, for as long as that holds its lease.
  std::string submitter{};  ///< The `Settings::owner` of the front that has opened it.

  bool operator==(const Title&) const = default;
};

/// Where a session's log ends.
struct Head {
  std::uint64_t seq = 0;
  bool exists = false;  ///< Not before its first record, or once it is destroyed.
  Title title{};
  Event::Time time{};
};

/// The truth about every session: all that its owners' journals were given, as a chain of records.
///
/// A record is stored only directly behind the one that its writer knows, and says whose the
/// session is. So one that names a new owner fences the old one, whose next record is refused.
class SessionLog {
 public:
  SessionLog(Stream& records, Stream& leases, Now now = Clock::now)
      : records_(records), leases_(leases), now_(std::move(now)) {}

  struct Record {
    SessionId session;
    Head behind;
    Title title;
    std::vector<io::Write> writes{};
  };

  /// Gives each one's new head, or nothing if another writer came first. A record may have any
  /// size, and counts whole or not at all.
  std::vector<std::optional<Head>> append(const std::vector<Record>& records);

  Head head(const SessionId& session);

  /// The worker that owns it now, or nothing.
  std::string owner(const Head& head);

  /// Gives the session to `title`, unless it has an owner or has changed since `seen`.
  std::optional<Head> claim(const SessionId& session, const Head& seen, const Title& title);

  struct Reading {
    Head head;
    std::vector<io::Write> writes{};
    std::uint64_t through = 0;  ///< Short of the head while a record is being stored.
    std::optional<Event::Time>
        begun{};  ///< Set if these are all, and replace what was read before.
  };

  /// What follows an earlier reading's `through`. Throws `history_lost` if a record is missing.
  Reading read(const SessionId& session, std::uint64_t after);

  /// False if it has changed since `seen`.
  bool destroy(const SessionId& session, const Head& seen);

  /// In order.
  std::vector<SessionId> sessions();

  /// Destroys those that nobody owns or has written since `time`, and gives their number.
  std::size_t prune(Event::Time time, const std::function<bool(const SessionId&)>& may_go);

 private:
  Stream& records_;
  Stream& leases_;
  Now now_;
};

}  // namespace drover::cluster
