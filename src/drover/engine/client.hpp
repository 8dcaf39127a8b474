#pragma once

#include <drover/actors/self.hpp>
#include <drover/engine/engine.hpp>
#include <drover/messages/commands.hpp>

namespace drover {

/// Carries out a request for code that is not an actor, and calls `then` inside an actor.
template <class Command, class Then>
void ask_from_outside(const caf::actor& client, const caf::actor& engine, Command command,
                      Then then) {
  auto& self = *caf::actor_cast<Self*>(client);
  tell(client,
       Invoke{[&self, engine, command = std::move(command), then = std::move(then)]() mutable {
         self.ask(engine, std::move(command), std::move(then));
       }});
}

/// A reader of one session's events, driven by a client actor.
struct Reading {
  caf::actor engine;
  io::Executor callbacks;
  SessionId session;
  std::uint64_t after = 0;
  TurnId turn;  ///< If set, it reads this turn alone, to its end.
  EventCallback on_event;
  EventTypes types;
  /// Gets the turn's outcome, or why reading has ended.
  std::function<void(TurnFinished)> on_end;
};

/// An actor that only runs what it is given. It ends when nothing holds it or waits for it.
caf::actor spawn_client(caf::actor_system& system);

/// Call it inside `client`.
void read_events(Self& client, const std::shared_ptr<Reading>& reading, bool live = true);

}  // namespace drover
