#pragma once

#include <drover/messages/event.hpp>

namespace drover {

struct TurnInfo {
  TurnId id;
  std::uint64_t seq = 0;               ///< Of its `turn.queued`.
  std::uint64_t started = 0;           ///< The `seq` of its `turn.started`, if it has one.
  std::optional<TurnStatus> status{};  ///< None until it has finished.
};

/// What the journal says of a session.
struct SessionInfo {
  SessionId id;
  Event::Time created;
  Event::Time updated;  ///< When it was last opened, or last finished a turn.
  RawJson settings;     ///< The stored ones.
  std::string owner;    ///< Who may take up its unfinished turns.
  bool open = false;    ///< Whether some engine has it now.
  std::size_t turn_count = 0;
  std::size_t unfinished_turns = 0;
  std::uint64_t last_seq = 0;
  RawJson memo{};                 ///< See `SessionSettings::memo`.
  std::vector<TurnInfo> turns{};  ///< Left out of a list.
};

RawJson to_json(const SessionInfo& session);

/// `queued`, `running`, or how it finished.
std::string_view state_of(const TurnInfo& turn);

/// `running`, `idle` (open, with no turn), `stopped`, or `unfinished` (its owner died in a turn).
std::string_view state_of(const SessionInfo& session);

}  // namespace drover
