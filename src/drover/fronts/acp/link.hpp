#pragma once

#include <drover/engine/port.hpp>
#include <drover/fronts/acp/rpc.hpp>

namespace drover::acp {

/// What every session reaches: the client on one side, the engine on the other.
struct Link {
  io::Loop& loop;
  Wire& wire;
  Rpc rpc{wire};
  Port* port = nullptr;  ///< Null while there is no engine.
  bool client_has_terminals = false;
  bool client_has_notices = false;

  template <class Command>
  void send(Command command, Port::Then<Command> then) const {
    if (port != nullptr) return port->send(std::move(command), std::move(then));
    loop.post([then = std::move(then)] { then(Error{ErrorCode::closed, "the engine has ended"}); });
  }

  /// Sends a command on behalf of `request`, which fails if the command does or `then` throws.
  template <class Command>
  void send(const RequestHandle& request, Command command,
            std::function<void(typename Command::Reply&)> then) const {
    send(std::move(command),
         [request, then = std::move(then)](Result<typename Command::Reply> reply) {
           request->guard([&] { then(reply.value()); });
         });
  }
};

}  // namespace drover::acp
