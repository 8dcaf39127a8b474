#include <drover/codex/rollout.hpp>

#include <algorithm>

namespace drover::codex {
namespace {

JsonView take_line(std::string_view& text) {
  JsonView line(text.substr(0, text.find('\n')));
  text.remove_prefix(std::min(line.raw().size() + 1, text.size()));
  return line;
}

}  // namespace

std::vector<RolloutTurn> parse_rollout(std::string_view text) {
  std::vector<RolloutTurn> turns;
  ConversationFilter filter;
  while (!text.empty()) {
    const auto line = take_line(text);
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

RolloutEnd read_rollout_end(std::string_view text) {
  RolloutEnd end;
  while (!text.empty()) {
    const auto line = take_line(text);
    const auto payload = line["payload"];
    const auto type = payload["type"].text();
    if (line["type"].text() == "response_item") {
      end.has_conversation |=
          is_prompt(payload) && !message_text(payload).starts_with("<environment_context>");
    } else if (type == "token_count" && payload["info"].exists()) {
      end.total = read_usage(payload["info"]["total_token_usage"]);
    } else if (type == "task_started" || type == "task_complete") {
      end.error = payload["error"].copy();
    }
  }
  return end;
}

Usage read_usage(const JsonView& counts) {
  // Bounded, so that sums of them cannot overflow.
  const auto count = [&](std::string_view key) {
    return std::clamp<std::int64_t>(counts[key].integer().value_or(0), 0, std::int64_t{1} << 40U);
  };
  return {count("input_tokens"), count("cached_input_tokens"), count("output_tokens"),
          count("reasoning_output_tokens")};
}

}  // namespace drover::codex
