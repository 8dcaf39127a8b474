#pragma once

#include <drover/cluster/ledger.hpp>
#include <drover/cluster/session_log.hpp>
#include <drover/engine/gateway.hpp>

namespace drover::cluster {

/// The files of a session's checkout, as of one of its events.
struct Checkpoint {
  std::uint64_t seq = 0;
  std::string base;      ///< The commit.
  std::string patch{};   ///< From there to all the files, ignored ones too.
  RawJson diff{};        ///< See `ReadPatch`.
  bool is_whole = true;  ///< If not, `patch` lacks some.

  bool operator==(const Checkpoint&) const = default;
};

/// Makes the local journal a copy of some sessions' logs, which lets the local engine serve them.
/// What the engine writes to one is in its log before the journal commits.
class Replica final : public io::Mirror {
 public:
  /// On a worker, it writes only the sessions that `worker` owns, and a commit that fails calls
  /// `on_failure`. A front has neither.
  Replica(SessionLog& log, Stream& spending, const LocalEngine& engine, std::string worker = {},
          std::function<void(const Error&)> on_failure = {});
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() override;

  struct State {
    Head head;
    std::optional<io::SessionKey> key{};
    Event::Time created{};
    std::shared_ptr<const Checkpoint> checkpoint{};
  };

  /// While it lives, no other thread brings the copy further. So a write is stored only if the log
  /// is still as `state` says.
  struct Reading {
    State state;
    std::shared_ptr<void> hold;
  };

  /// Brings the copy up to date. These all block.
  Reading read(const SessionId& session);

  /// As far as it is known here.
  State state(const SessionId& session);

  /// Makes this worker the owner, unless there is one or the log has changed since it was read.
  bool claim(const SessionId& session, const std::string& submitter);

  /// Behind all that is being written.
  void release(const SessionId& session);
  void save(const SessionId& session, Checkpoint checkpoint);

  /// Removes the local copy, unless this worker owns it.
  void forget(const SessionId& session);

  /// Forgets those that have not been used for some minutes.
  void forget_unused();

  Ledger& ledger() { return ledger_; }

 private:
  struct Copy {
    State state;
    std::uint64_t through = 0;
    Time last_used = Clock::now();
    std::recursive_mutex turn;
  };

  struct Held {
    std::shared_ptr<Copy> copy;
    std::unique_lock<std::recursive_mutex> lock;
  };

  struct Pending {
    std::vector<io::Write> writes;
    std::optional<io::SessionKey> created;
    bool releases = false;
    Head head;
  };

  Held hold(const SessionId& session);
  void erase(const SessionId& session, Copy& copy);
  bool is_mine(const Copy& copy) const;

  void created(io::SessionKey key, const SessionId& session) override;
  void written(io::SessionKey session, io::Write write) override;
  Spend spent(const std::string& account, const Spend& here) override;
  void keep() override;
  void committed() override;
  void rolled_back() override;

  SessionLog& log_;
  Ledger ledger_;
  const LocalEngine& engine_;
  std::string worker_;
  std::function<void(const Error&)> on_failure_;
  std::mutex mutex_;
  std::map<SessionId, std::shared_ptr<Copy>> copies_;

  // For the journal's thread alone.
  std::map<io::SessionKey, SessionId> sessions_;
  std::map<SessionId, Pending> pending_;
};

}  // namespace drover::cluster
