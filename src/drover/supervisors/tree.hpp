#pragma once

//     engine
//     |- pool        places leases on hosts
//     |  `- host     one for each Codex process
//     |- dispatcher  decides when, and on which endpoint, each turn runs
//     |- treasurer   keeps the budgets
//     |- records     stored sessions: lists, copies, cancels and destroys them
//     |- sessions    takes the commands of `messages/commands.hpp`
//     |  `- session  stream, process, rpc, thread, receipts, turn, then yours
//     `- yours

#include <drover/supervisors/supervisor.hpp>

namespace drover {

/// Your own actors. They start behind the built-in ones, and stop before them.
struct Extensions {
  /// Each is called for every session that opens.
  std::vector<std::function<ChildSpec(const SessionHandle&)>> session{};
  /// Each is called once, with the address that takes the engine's commands.
  std::vector<std::function<ChildSpec(const Address&)>> engine{};
  /// It must outlive the engine.
  Observer* observer = nullptr;
};

struct EngineActors {
  caf::actor supervisor;
  caf::actor commands;
};

EngineActors spawn_engine(caf::actor_system& system, const Services& services,
                          const Extensions& extensions);

/// For the records actor, once a session has been opened.
struct BeginRetention {};

/// For the records actor: another process may have asked for this session to be cancelled.
struct DoorbellRang {
  SessionId session;
};

/// For an eraser, which then ends. It answers whether there was a session to remove.
struct Erase {
  using Reply = bool;
  SessionId session;
  std::optional<Event::Time> if_unused_since{};
};

caf::actor spawn_records(caf::actor_system& system, const Services& services, Address commands);
caf::actor spawn_dispatcher(caf::actor_system& system, const Services& services);
caf::actor spawn_treasurer(caf::actor_system& system, const Services& services);
caf::actor spawn_eraser(caf::actor_system& system, const Services& services);
caf::actor spawn_pool(caf::actor_system& system, const Services& services);
caf::actor spawn_sessions(caf::actor_system& system, const Services& services,
                          Extensions extensions);
caf::actor spawn_session(caf::actor_system& system, const SessionHandle& session,
                         io::ClaimedSession claim, const Extensions& extensions);

}  // namespace drover
