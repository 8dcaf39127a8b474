#pragma once

//     engine
//     |- pool        places leases on hosts
//     |  `- host     one for each Codex process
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
};

struct EngineActors {
  caf::actor supervisor;
  caf::actor commands;
};

EngineActors spawn_engine(caf::actor_system& system, const Services& services,
                          const Extensions& extensions);

caf::actor spawn_pool(caf::actor_system& system, const Services& services);
caf::actor spawn_sessions(caf::actor_system& system, const Services& services,
                          Extensions extensions);
caf::actor spawn_session(caf::actor_system& system, const SessionHandle& session,
                         io::ClaimedSession claim, const Extensions& extensions);

}  // namespace drover
