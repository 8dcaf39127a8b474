#include <drover/actors/fleet_protocol.hpp>
#include <drover/engine/client.hpp>
#include <drover/engine/gateway_actor.hpp>

namespace drover {
namespace {

class GatewayActor {
 public:
  GatewayActor(Self& self, Gateway* gateway) : self_(self), gateway_(*gateway) {}

  caf::behavior make_behavior() { return handlers(AllCommands{}); }

 private:
  template <class... Commands>
  caf::behavior handlers(CommandList<Commands...> /*tag*/) {
    return {[this](Commands& command) {
      gateway_.send(Request<Commands>{std::move(command),
                                      self_.callback(answering(self_.promise<Commands>()))});
    }...};
  }

  Self& self_;
  Gateway& gateway_;
};

}  // namespace

caf::actor start_gateway(caf::actor_system& system, Gateway& gateway, const Services& services,
                         io::Loop& loop, const caf::actor& commands, Observer* observer) {
  const auto send = [&system, commands](AnyRequest any) {
    std::visit(
        [&](auto& request) {
          ask_from_outside(spawn_client(system), commands, std::move(request.command),
                           std::move(request.then));
        },
        any);
  };
  const auto pause = [dispatcher = services.dispatcher](const EndpointInfo& endpoint) {
    tell(dispatcher, PausedElsewhere{endpoint});
  };
  gateway.start({services.settings, loop, services.journal, send, pause}, observer);
  return spawn<GatewayActor>(system, &gateway);
}

}  // namespace drover
