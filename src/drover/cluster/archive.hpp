#pragma once

#include <drover/cluster/node.hpp>
#include <drover/cluster/replica.hpp>

namespace drover::cluster {

/// Answers a front's commands from sessions' logs, with no worker. The local engine does the work,
/// on a copy. Calls block, and throw `Failure`.
class Archive {
 public:
  Archive(JetStream& streams, SessionLog& log, const LocalEngine& engine)
      : streams_(streams), log_(log), engine_(engine), replica_(log, streams.spending(), engine) {}

  /// For a command that only reads.
  template <class Command>
  Command::Reply answer(Command command) {
    const auto reading = replica_.read(command.session);
    return engine_.call(std::move(command));
  }

  SessionInfo answer(const DescribeSession& command);
  std::vector<SessionInfo> answer(const ListSessions& command);
  SessionId answer(ImportSession command);
  SessionId answer(ForkSession command);
  std::size_t answer(const PruneSessions& command);
  RawJson answer(const ReadPatch& command);

  /// These two are for a session that nobody owns, and tell whether it still was one.
  bool cancel(const SessionId& session);
  bool destroy(const SessionId& session);

  /// What an observer is told of a session: see `Observer::opened`.
  struct Standing {
    SessionInfo info;
    std::string worker;  ///< Its owner, if it has one.
    std::vector<Event> calls{};
  };

  Standing standing(const SessionId& session);

  /// Those that have an owner or unfinished turns, and perhaps some that no longer do.
  std::vector<SessionId> active();

  void forget_unused() { replica_.forget_unused(); }

 private:
  template <class Command>
  SessionId create(const SessionId& session, const Command& command);

  JetStream& streams_;
  SessionLog& log_;
  const LocalEngine& engine_;
  Replica replica_;
};

}  // namespace drover::cluster
