#pragma once

#include <drover/io/store.hpp>

namespace drover {

/// Gives each unfinished turn of a session that is not open this outcome, and settles what it has
/// left open.
void end_turns(io::Store& store, const SessionId& session, const TurnFinished& outcome);

}  // namespace drover
