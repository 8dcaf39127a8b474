#pragma once

#include <drover/messages/session_info.hpp>

namespace drover {

/// Hears what all of an engine's sessions do. It is called inside actors, so it must not block.
class Observer {
 public:
  virtual ~Observer() = default;

  /// `approvals` has the approval events of the turn that goes on, if one does.
  virtual void opened(const SessionId& session, const std::vector<TurnInfo>& turns,
                      const std::vector<Event>& approvals) = 0;

  /// The journal holds these now. No command has been answered on their account yet.
  virtual void stored(const SessionId& session, const std::vector<Event>& events) = 0;

  /// The journal has failed the session. Its turns go on once it is closed and opened again.
  virtual void broken(const SessionId& session, const Error& error) = 0;

  virtual void closed(const SessionId& session) = 0;

  /// A Codex process has died under these sessions, of which there is one at least.
  virtual void crashed(const std::vector<SessionId>& sessions) = 0;
};

}  // namespace drover
