#pragma once

#include <drover/io/loop.hpp>

#include <caf/fwd.hpp>

namespace drover {

/// Makes an actor system run its actors on `loop`, which must outlive it. With the pipes on the
/// same thread, a delta wakes no second one, and that is most of what it would cost.
void schedule_on(io::Loop& loop, caf::actor_system_config& config);

}  // namespace drover
