#include <drover/codex/rollout.hpp>

namespace drover::codex {

std::vector<RolloutTurn> parse_rollout(std::string_view text) {
  std::vector<RolloutTurn> turns;
  ConversationFilter filter;
  while (!text.empty()) {
    const JsonView line(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(line.raw().size() + 1, text.size()));
    const auto type = line["type"].text();
    const auto payload = line["payload"];
    const auto event = type == "event_msg" ? payload["type"].text() : "";
    if (event == "task_started") {
      turns.push_back({payload["turn_id"].text()});
      filter = {};
    } else if (turns.empty()) {
      continue;
    } else if (type.empty()) {
      turns.back().damaged |= !text.empty();
    } else if (event == "task_complete" || event == "turn_aborted") {
      turns.back().ended = true;
    } else if (type == "compacted") {
      turns.back().items.push_back(compaction_mark(payload));
      filter = {};
    } else if (type == "response_item" && filter.keeps(payload)) {
      turns.back().items.push_back(payload.copy());
    }
  }
  return turns;
}

}  // namespace drover::codex
