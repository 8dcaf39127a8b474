#pragma once

#include <drover/actors/context.hpp>
#include <drover/engine/gateway.hpp>

namespace drover {

/// Starts `gateway` on the engine whose actor is `commands`, and gives the actor that takes a
/// front's commands for it.
caf::actor start_gateway(caf::actor_system& system, Gateway& gateway, const Services& services,
                         io::Loop& loop, const caf::actor& commands, Observer* observer);

}  // namespace drover
