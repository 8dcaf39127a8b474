#include <drover/messages/session_info.hpp>

namespace drover {

std::string_view state_of(const TurnInfo& turn) {
  if (turn.status) return name_of(*turn.status);
  return turn.started > 0 ? "running" : "queued";
}

std::string_view state_of(const SessionInfo& session) {
  if (session.unfinished_turns > 0) return session.open ? "running" : "unfinished";
  return session.open ? "idle" : "stopped";
}

RawJson to_json(const SessionInfo& session) {
  JsonWriter out;
  out.add("id", session.id.value).add("state", state_of(session));
  out.add("created", format_time(session.created)).add("updated", format_time(session.updated));
  out.add("owner", session.owner)
      .add("settings", session.settings)
      .add("turn_count", session.turn_count);
  std::vector<RawJson> turns;
  turns.reserve(session.turns.size());
  for (const auto& turn : session.turns) {
    turns.push_back(JsonWriter()
                        .add("id", turn.id.value)
                        .add("seq", turn.seq)
                        .add("status", state_of(turn))
                        .done());
  }
  if (!turns.empty()) out.add("turns", json_array(turns));
  return out.done();
}

}  // namespace drover
