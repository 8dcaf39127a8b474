#pragma once

#include <drover/actors/context.hpp>
#include <drover/messages/commands.hpp>

namespace drover {

struct Admitted {
  SharedChoices choices;
  io::ClaimedSession claim;
  std::optional<Notice> warning;
};

/// A session's settings as the journal keeps them.
RawJson settings_record(const SessionSettings& settings, const Secrets& secrets);

/// Throws unless the session has no `repository`, or one that a worker could check out.
void check_repository(const Services& services, const SessionSettings& settings);

/// Lays the request's settings over `current`, checks them and stores them. Throws `Failure` before
/// it has written anything.
SharedChoices readmit(io::Store& store, const SessionContext& session, SessionSettings current,
                      const UpdateSession& request);

/// Lays the request's settings over the session's stored ones and the operator's, checks them, and
/// takes ownership. Throws `Failure` before it has written anything.
Admitted admit(io::Store& store, const Services& services, const OpenSession& request);

}  // namespace drover
