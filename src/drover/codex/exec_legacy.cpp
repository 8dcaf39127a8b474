#include <drover/codex/exec_legacy.hpp>
#include <drover/codex/history_items.hpp>
#include <drover/codex/rollout.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace drover::codex {
namespace {

RawJson item_event(bool completed, JsonWriter& item) {
  return typed(completed ? "item.completed" : "item.started").add("item", item.done()).done();
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("-_./=:,+@%").contains(c);
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return quoted + '\'';
}

std::string command_line(const JsonView& command) {
  std::vector<std::string> words;
  for (const auto& word : command.items()) words.push_back(shell_word(word.text()));
  return command.is_string() ? command.text() : fmt::format("{}", fmt::join(words, " "));
}

/// A change is `{"add": {...}}`, `{"type": "add", ...}` or `"delete"`.
RawJson change_list(const JsonView& changes) {
  std::vector<RawJson> list;
  for (const auto& [path, raw] : changes.members()) {
    const JsonView change(raw);
    auto kind = change.is_string() ? change.text() : change["type"].text();
    if (kind.empty() && !change.members().empty()) kind = change.members().front().first;
    const auto moved = (change[kind].exists() ? change[kind] : change)["move_path"];
    JsonWriter entry;
    entry.splice("path", fmt::format("\"{}\"", path)).add("kind", kind);
    list.push_back(entry.add("move_path", moved.copy()).done());
  }
  return json_array(list);
}

RawJson todo_items(const JsonView& plan) {
  std::vector<RawJson> items;
  for (const auto& step : plan.items()) {
    JsonWriter item;
    item.add("text", step["step"].text()).add("completed", step["status"].text() == "completed");
    items.push_back(item.done());
  }
  return json_array(items);
}

std::string output_of(const JsonView& end) {
  const auto both = end["aggregated_output"];
  return both.exists() ? both.text() : end["stdout"].text() + end["stderr"].text();
}

RawJson failure(const JsonView& message) {
  return typed("turn.failed")
      .add("error", JsonWriter().add("message", message.text()).done())
      .done();
}

bool repeats_others(std::string_view type) {
  return type.ends_with("_delta") || type == "turn_diff" || type == "user_message" ||
         type == "agent_reasoning_section_break" || type == "shutdown_complete";
}

}  // namespace

std::optional<std::vector<RawJson>> LegacyEvents::rewrite(const JsonView& line) {
  using Events = std::vector<RawJson>;
  const auto event = line["msg"].is_object() ? line["msg"] : line;
  const auto type = event["type"].text();
  // Before its events, it prints its settings and the prompt.
  if (type.empty())
    return line["workdir"].exists() || line["prompt"].exists() ? std::optional(Events{})
                                                               : std::nullopt;
  if (repeats_others(type)) return Events{};
  if (type == "session_configured") {
    const auto id = event["thread_id"].exists() ? event["thread_id"] : event["session_id"];
    return Events{typed("thread.started").add("thread_id", id.text()).done()};
  }
  if (type == "task_started") return Events{typed("turn.started").done()};
  if (type == "agent_reasoning") return Events{text_item("reasoning", event["text"])};
  if (type == "agent_message") {
    answered_ = true;
    return Events{text_item("agent_message", event["message"])};
  }
  if (type == "token_count") return Events{usage(event)};
  if (type == "background_event" || type == "stream_error") {
    const auto text = event["message"].text();
    const bool retries = type == "stream_error" || text.starts_with("stream error");
    return retries ? std::optional(Events{typed("retry").add("message", text).done()})
                   : std::nullopt;
  }
  if (type == "error") return Events{failure(event["message"])};
  if (type == "task_complete") {
    if (event["error"].exists()) return Events{failure(event["error"]["message"])};
    Events events;
    if (!answered_ && event["last_agent_message"].exists())
      events.push_back(text_item("agent_message", event["last_agent_message"]));
    events.push_back(typed("turn.completed").done());
    return events;
  }
  const auto tool = rewrite_tool(type, event);
  if (!tool) return std::nullopt;
  answered_ = false;
  return Events{*tool};
}

std::optional<RawJson> LegacyEvents::rewrite_tool(const std::string& type, const JsonView& event) {
  JsonWriter item;
  if (type == "plan_update") {
    item.add("id", "plan").add("type", "todo_list").add("items", todo_items(event["plan"]));
    return item_event(false, item);
  }
  const bool ends = type.ends_with("_end");
  if (!ends && !type.ends_with("_begin")) return std::nullopt;
  const auto id = event["call_id"].text();
  const auto earlier = open_.extract(id);
  const auto begin = ends && earlier ? JsonView(earlier.mapped().text) : event;
  bool ok = true;
  item.add("id", id);
  if (type.starts_with("exec_command_")) {
    item.add("type", "command_execution").add("command", command_line(begin["command"]));
    item.add("aggregated_output", output_of(event)).add("exit_code", event["exit_code"].copy());
  } else if (type.starts_with("patch_apply_")) {
    item.add("type", "file_change").add("changes", change_list(begin["changes"]));
    item.add("aggregated_output", output_of(event));
    ok = event["success"].is_true();
  } else if (type.starts_with("mcp_tool_call_")) {
    const auto call = begin["invocation"].exists() ? begin["invocation"] : begin;
    const auto result = event["result"];
    item.add("type", "mcp_tool_call").add("result", result["Ok"].copy());
    for (const char* key : {"server", "tool", "arguments"}) item.add(key, call[key].copy());
    if (result["Err"].exists())
      item.add("error", JsonWriter().add("message", result["Err"].text()).done());
    ok = result["Ok"].exists() && !result["Ok"]["isError"].is_true();
  } else if (type.starts_with("web_search_")) {
    item.add("type", "web_search").add("query", event["query"].text());
  } else {
    return std::nullopt;
  }
  if (!ends) open_[id] = event.copy();
  return item_event(ends, item.add("status", !ends ? "in_progress" : ok ? "completed" : "failed"));
}

RawJson LegacyEvents::text_item(std::string_view type, const JsonView& text) {
  JsonWriter item;
  item.add("id", fmt::format("text_{}", items_++)).add("type", type).add("text", text.text());
  return item_event(true, item);
}

/// The oldest give the counts of one response, and later ones the thread's total.
RawJson LegacyEvents::usage(const JsonView& event) {
  if (const auto total = event["info"]["total_token_usage"]; total.exists()) {
    total_ = read_usage(total);
  } else {
    add_usage(total_,
              read_usage(event["info"].exists() ? event["info"]["last_token_usage"] : event));
  }
  const auto now = total_.value_or(Usage{});
  JsonWriter counts;
  counts.add("input_tokens", now.input_tokens).add("cached_input_tokens", now.cached_input_tokens);
  counts.add("output_tokens", now.output_tokens)
      .add("reasoning_output_tokens", now.reasoning_tokens);
  return typed("usage").add("usage", counts.done()).done();
}

}  // namespace drover::codex
