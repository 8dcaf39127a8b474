#include <drover/fronts/http/fleet.hpp>

namespace drover::http {

SessionState LiveSession::state() const {
  if (!running.empty())
    return approvals.empty() && tool_calls.empty() ? SessionState::running : SessionState::waiting;
  if (!unanswered.empty()) return SessionState::queued;
  return last_failed ? SessionState::failed : SessionState::idle;
}

Tally::Interval& Tally::at(Event::Time time) {
  const auto start = time - time.time_since_epoch() % interval;
  if (recent.empty() || recent.back().start < start) recent.push_back({start});
  if (recent.size() > kept_intervals) recent.pop_front();
  return recent.back();
}

void Fleet::opened(const SessionId& id, const std::vector<TurnInfo>& turns,
                   const std::vector<Event>& approvals) {
  auto& session = sessions_[id];
  session.last_used = std::chrono::steady_clock::now();
  for (const auto& turn : turns) {
    if (turn.status) {
      session.last_failed = turn.status == TurnStatus::failed;
      continue;
    }
    session.unanswered.try_emplace(turn.id);
    if (turn.started > 0) session.running = turn.id;
  }
  unfinished_turns_ += session.unanswered.size();
  for (const auto& event : approvals) add(id, event);
}

std::optional<std::chrono::milliseconds> Fleet::add(const SessionId& id, const Event& event) {
  if (event.as<TextDelta>() != nullptr || event.as<ReasoningDelta>() != nullptr) {
    const auto silence = silent_.extract(id.value);
    return silence ? std::optional(event.time - silence.mapped()) : std::nullopt;
  }
  auto* const session = event.as<ToolOutput>() == nullptr ? find(id) : nullptr;
  if (session == nullptr) return std::nullopt;
  if (event.as<TurnQueued>() != nullptr) {
    session->unanswered[event.turn] = event.time;
    ++unfinished_turns_;
  } else if (event.as<TurnStarted>() != nullptr) {
    session->running = event.turn;
    const auto turn = session->unanswered.find(event.turn);
    if (turn != session->unanswered.end() && turn->second != Event::Time{})
      silent_[id.value] = turn->second;
  } else if (const auto* call = event.as<ToolCall>(); call != nullptr && call->host) {
    session->tool_calls[call->id] = event.json;
  } else if (const auto* result = event.as<ToolResult>()) {
    session->tool_calls.erase(result->id);
  } else if (const auto* request = event.as<ApprovalRequested>();
             request != nullptr && request->asks) {
    session->approvals[request->id] = event.json;
  } else if (const auto* resolved = event.as<ApprovalResolved>()) {
    session->approvals.erase(resolved->id);
  } else if (const auto* step = event.as<StepFinished>(); step != nullptr && step->usage) {
    auto& sum = tally(tenant_of(id));
    add_usage(sum.usage, step->usage);
    sum.at(event.time).input_tokens += step->usage->input_tokens;
    sum.at(event.time).output_tokens += step->usage->output_tokens;
  } else if (const auto* outcome = event.as<TurnFinished>()) {
    unfinished_turns_ -= session->unanswered.erase(event.turn);
    if (session->running == event.turn) {
      session->running = {};
      silent_.erase(id.value);
    }
    session->last_failed = outcome->status == TurnStatus::failed;
    session->last_used = std::chrono::steady_clock::now();
    auto& sum = tally(tenant_of(id));
    ++sum.turns.at(static_cast<std::size_t>(outcome->status));
    ++sum.at(event.time).turns;
  }
  return std::nullopt;
}

void Fleet::closed(const SessionId& id) {
  silent_.erase(id.value);
  if (const auto entry = sessions_.extract(id))
    unfinished_turns_ -= entry.mapped().unanswered.size();
}

void Fleet::crashed(const std::vector<SessionId>& ids) {
  ++tally(tenant_of(ids.front())).restarts;
  for (const auto& id : ids) {
    if (auto* session = find(id)) ++session->restarts;
  }
}

LiveSession* Fleet::find(const SessionId& id) {
  const auto found = sessions_.find(id);
  return found == sessions_.end() ? nullptr : &found->second;
}

Census Fleet::census(std::optional<std::string_view> tenant) const {
  Census census;
  for (const auto& [id, session] : sessions_) {
    if (tenant && tenant_of(id) != tenant) continue;
    ++census.sessions.at(static_cast<std::size_t>(session.state()));
    census.queued_turns += session.queued_turns();
  }
  return census;
}

void append_event(std::string& out, std::string_view json, std::string_view tenant) {
  if (!tenant.empty()) {
    // The session is the first text of an event, so its mark is the first too.
    const auto mark = json.find(tenant_mark);
    out += json.substr(0, mark - tenant.size());
    json.remove_prefix(mark + 1);
  }
  out += json;
}

}  // namespace drover::http
