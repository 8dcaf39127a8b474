#include <drover/codex/history_items.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

namespace drover::codex {
namespace {

/// Codex's own words, by which it knows a summary from a prompt.
constexpr std::string_view summary_prefix =
    "Another language model started to solve this problem and produced a summary of its thinking "
    "process. You also have access to the state of the tools that were used by that language "
    "model. Use this to build on the work that has already been done and avoid duplicating work. "
    "Here is the summary produced by the other language model, use the information in this summary "
    "to assist with your own analysis:\n";

/// A compaction keeps the latest prompts, up to so many tokens.
constexpr std::size_t kept_prompt_tokens = 20'000;

template <class Predicate>
bool has_kind(const JsonView& item, const Predicate& predicate) {
  const auto kinds =
      item["internal_chat_message_metadata_passthrough"]["content_item_kinds"].items();
  return std::ranges::any_of(kinds, [&](const JsonView& kind) { return predicate(kind.text()); });
}

RawJson message_item(std::string_view role, const Items& parts) {
  return typed("message").add("role", role).add("content", json_array(parts)).done();
}

RawJson text_item(std::string_view role, std::string_view text) {
  return message_item(role, {typed("input_text").add("text", text).done()});
}

/// Under the name that the model knows the tool by, and within the names that an API takes.
RawJson call_item(const ToolCall& call) {
  auto name = call.name;
  auto arguments = call.input;
  if (const JsonView input(call.input.text); name == "shell" && input["command"].is_string()) {
    name = "exec_command";
    JsonWriter command;
    command.add("cmd", input["command"].copy());
    if (input["cwd"].is_string()) command.add("workdir", input["cwd"].copy());
    arguments = command.done();
  }
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
  return typed("function_call")
      .add("call_id", call.id)
      .add("name", name)
      .add("arguments", arguments.text)
      .done();
}

RawJson output_item(std::string_view type, const ToolResult& result) {
  const bool plain = result.ok || result.output == unknown_outcome || result.output == not_run;
  return typed(type)
      .add("call_id", result.id)
      .add("output", plain ? result.output : "The call failed.\n" + result.output)
      .done();
}

std::size_t tokens_in(std::size_t bytes) { return (bytes + bytes_per_token - 1) / bytes_per_token; }

std::string cut_in_the_middle(const std::string& text, std::size_t tokens) {
  const auto inside_character = [&](std::size_t at) {
    return (static_cast<unsigned char>(text[at]) & 0xc0U) == 0x80U;
  };
  auto head = tokens * bytes_per_token / 2;
  auto tail = text.size() - head;
  while (head > 0 && inside_character(head)) --head;
  while (inside_character(tail)) ++tail;
  return fmt::format("{}…{} tokens truncated…{}", text.substr(0, head),
                     tokens_in(text.size()) - tokens, text.substr(tail));
}

/// What Codex puts in place of `items` when it compacts them by itself.
Items compacted(const Items& items, const std::string& summary) {
  Items kept{text_item("user", std::string(summary_prefix) + summary)};
  auto budget = kept_prompt_tokens;
  for (const auto& raw : items | std::views::reverse) {
    const JsonView item(raw.text);
    if (budget == 0 || !is_prompt(item)) continue;
    const auto text = message_text(item);
    if (text.starts_with(summary_prefix)) continue;
    const auto tokens = tokens_in(text.size());
    kept.push_back(text_item("user", tokens > budget ? cut_in_the_middle(text, budget) : text));
    budget -= std::min(budget, tokens);
  }
  std::ranges::reverse(kept);
  return kept;
}

bool is_mark(const JsonView& item) { return item["type"].text() == "compacted"; }

}  // namespace

JsonWriter typed(std::string_view type) {
  JsonWriter out;
  out.add("type", type);
  return out;
}

bool is_prompt(const JsonView& item) {
  return item["role"].text() == "user" && !has_kind(item, [](const std::string& kind) {
           return !kind.starts_with("user.") && kind != "unknown";
         });
}

bool ConversationFilter::keeps(const JsonView& item) {
  const auto role = item["role"].text();
  if (role != "developer" && (role != "user" || is_prompt(item))) return begun_ = true;
  return begun_ && !has_kind(item, [&](const std::string& kind) {
           return kind.ends_with("environment_context") || kind.ends_with("command_sessions") ||
                  (role == "developer" && kind.ends_with("instructions"));
         });
}

std::string message_text(const JsonView& item) {
  std::string text;
  for (const auto& part : item["content"].items()) {
    if (part["text"].is_string()) text = part["text"].text();
  }
  return text;
}

bool marks_abort(const JsonView& item) { return message_text(item).starts_with("<turn_aborted>"); }

ChatMessage user_message(const JsonView& input) {
  ChatMessage message;
  for (const auto& item : input.items()) {
    if (item["url"].exists()) {
      message.content.emplace_back(ImagePart{item["url"].text()});
    } else {
      message.content.emplace_back(TextPart{item["text"].text()});
    }
  }
  return message;
}

void append_items(const ChatMessage& message, Items& items) {
  const bool from_model = message.role == Role::assistant;
  Items parts;
  const auto end_message = [&] {
    if (parts.empty()) return;
    items.push_back(message_item(message.role == Role::system ? "developer" : name_of(message.role),
                                 std::exchange(parts, {})));
  };
  for (const auto& part : message.content) {
    if (const auto* text = std::get_if<TextPart>(&part)) {
      parts.push_back(
          typed(from_model ? "output_text" : "input_text").add("text", text->text).done());
      if (from_model) end_message();
    } else if (const auto* image = std::get_if<ImagePart>(&part)) {
      parts.push_back(typed("input_image").add("image_url", image->url).done());
    } else if (const auto* call = std::get_if<ToolCall>(&part)) {
      items.push_back(call_item(*call));
    } else {
      items.push_back(output_item("function_call_output", std::get<ToolResult>(part)));
    }
  }
  end_message();
}

RawJson output_for(const JsonView& call, const ToolResult& result) {
  return output_item(call["type"].text() + "_output", result);
}

RawJson compaction_mark(std::string_view summary) {
  return typed("compacted").add("summary", summary).done();
}

RawJson compaction_mark(const JsonView& record) {
  auto mark = typed("compacted");
  if (const auto text = record["message"].text(); !text.empty()) {
    mark.add("summary", text.substr(text.starts_with(summary_prefix) ? summary_prefix.size() : 0));
  }
  Items kept;
  for (const auto& item : record["replacement_history"].items()) {
    const bool is_summary =
        has_kind(item, [](const auto& kind) { return kind.starts_with("compaction."); });
    if (is_summary || ConversationFilter().keeps(item)) kept.push_back(item.copy());
  }
  if (!kept.empty()) mark.add("items", json_array(kept));
  return mark.done();
}

std::optional<std::string> last_summary(const Items& items) {
  for (const auto& raw : items | std::views::reverse) {
    if (const JsonView item(raw.text); is_mark(item)) return item["summary"].text();
  }
  return std::nullopt;
}

Items model_input(const Items& items) {
  Items input;
  for (const auto& raw : items) {
    const JsonView item(raw.text);
    if (!is_mark(item)) {
      input.push_back(raw);
    } else if (item["items"].exists()) {
      input.clear();
      for (const auto& kept : item["items"].items()) input.push_back(kept.copy());
    } else {
      input = compacted(input, item["summary"].text());
    }
  }
  return input;
}

Items without_provider_state(const Items& items) {
  Items plain;
  for (const auto& raw : items) {
    const JsonView item(raw.text);
    if (item["type"].text() == "reasoning" || (is_mark(item) && !item["summary"].exists()))
      continue;
    JsonWriter copy;
    for (const auto& [key, value] : item.members()) {
      if (key != "id" && key != "items") copy.splice(key, value);
    }
    plain.push_back(copy.done());
  }
  return plain;
}

RawJson developer_item(std::string_view text) { return text_item("developer", text); }

RawJson neutral_item() { return developer_item("The session has begun."); }

}  // namespace drover::codex
