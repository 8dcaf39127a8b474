#pragma once

#include <drover/actors/context.hpp>
#include <drover/messages/commands.hpp>

namespace drover {

struct Admitted {
  codex::Choices choices;
  io::ClaimedSession claim;
  std::optional<Notice> warning;
};

/// Throws `invalid_input` unless `id` can name a session.
void check_session_id(const SessionId& id);

/// Lays the request's settings over the session's stored ones and the operator's, checks them, and
/// takes ownership. Throws `Failure` before it has written anything.
Admitted admit(io::Store& store, const Services& services, const OpenSession& request);

}  // namespace drover
