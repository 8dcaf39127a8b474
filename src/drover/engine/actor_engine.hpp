#pragma once

#include <drover/actors/protocol.hpp>
#include <drover/supervisors/tree.hpp>

namespace drover {

class Gateway;

/// The engine inside your own actor system, which must outlive it.
class ActorEngine {
 public:
  /// Pipes are served on `loop`, or on a thread of the engine's own. A `gateway` must outlive it.
  /// Throws `Failure` if the state folder cannot be used.
  ActorEngine(caf::actor_system& system, Settings settings, const Extensions& extensions = {},
              io::Loop* loop = nullptr, Gateway* gateway = nullptr);
  ActorEngine(const ActorEngine&) = delete;
  ActorEngine& operator=(const ActorEngine&) = delete;

  /// Closes every session, and blocks until Codex has exited.
  ~ActorEngine();

  /// Call it just before the destructor, which then stops unfinished turns without ending them:
  /// they wait for their owner, as after a crash.
  void suspend();

  /// Takes the commands of `messages/commands.hpp`.
  const caf::actor& actor() const;

  const Services& services() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace drover
