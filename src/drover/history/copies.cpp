#include <drover/history/copies.hpp>
#include <drover/history/recall.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

namespace drover::history {

namespace {

Transcript with_every_result(const Transcript& transcript) {
  Transcript whole;
  std::set<std::string> answered;
  for (const auto& message : transcript | std::views::reverse) {
    ChatMessage results{Role::tool};
    for (const auto& part : message.content) {
      if (const auto* result = std::get_if<ToolResult>(&part)) answered.insert(result->id);
      const auto* call = std::get_if<ToolCall>(&part);
      if (call != nullptr && answered.erase(call->id) == 0)
        results.content.emplace_back(ToolResult{call->id, false, std::string(unknown_outcome)});
    }
    whole.insert(whole.end(), {std::move(results), message});
  }
  std::ranges::reverse(whole);
  return whole;
}

}  // namespace

Beginning imported(const Transcript& transcript, RawJson settings) {
  check_transcript(transcript);
  Beginning beginning{std::move(settings)};
  for (const auto& message : with_every_result(transcript)) {
    if (message.content.empty()) continue;
    beginning.messages.push_back(to_json(message));
    codex::append_items(message, beginning.items);
  }

  return beginning;
}

Beginning forked(io::Store& store, const Settings& settings, const SessionId& session,
                 TurnId turn) {
  const auto key = store.key_of(session);
  const auto turns = store.turns(key);
  const auto unfinished = std::ranges::find_if(turns, [](const TurnInfo& x) { return !x.status; });
  if (turn.empty() && unfinished != turns.begin()) turn = std::prev(unfinished)->id;
  Beginning beginning{store.settings(key), store.messages(key),
                      exact_history(store, settings, key, turn), store.issuer(key)};
  if (turn.empty() && turns.empty()) return beginning;
  if (turn.empty()) turn = turns.front().id;

  const auto last = std::ranges::find(turns, turn, &TurnInfo::id);
  if (last == turns.end()) {
    throw Failure(ErrorCode::not_found,
                  fmt::format("session `{}` has no turn `{}`", session.value, turn.value));
  }
  if (last >= unfinished) {
    throw Failure(ErrorCode::conflict,
                  fmt::format("turn `{}` has not finished", unfinished->id.value));
  }
  beginning.messages.clear();
  for (const auto& message : read_transcript(store, key, turn))
    beginning.messages.push_back(to_json(message));
  return beginning;
}

void redact(Beginning& beginning, const Secrets& secrets) {
  secrets.redact(beginning.settings.text);
  for (auto* list : {&beginning.messages, &beginning.items}) {
    for (auto& json : *list) secrets.redact(json.text);
  }
}

void create_session(io::Store& store, const SessionId& session, const Beginning& beginning) {
  const auto key = store.create(session, beginning.settings);
  for (const auto& message : beginning.messages) store.add_message(key, message);
  store.set_history(key, {}, beginning.items);
  store.set_issuer(key, beginning.issuer);
}

}  // namespace drover::history
